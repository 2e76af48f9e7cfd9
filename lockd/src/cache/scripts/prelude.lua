-- What the scripts on an entry share. ARGV[1] is the schema, and ARGV[2] the caller's proof.
local key, proof = KEYS[1], ARGV[2]
local value_field, claim_field, awaited_field = 'v' .. ARGV[1], 'c' .. ARGV[1], 'w' .. ARGV[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local claim = redis.call('HGET', key, claim_field)
if claim and struct.unpack('<d', claim) <= now then
    claim = false
end
local is_own = claim and claim:sub(9) == proof

-- The hash lives as long as its longest-lived field.
local function put(field, bytes, ttl)
    redis.call('HSET', key, field, bytes)
    if redis.call('PTTL', key) < ttl then
        redis.call('PEXPIRE', key, string.format('%d', ttl))
    end
end

local function put_claim(ttl)
    put(claim_field, struct.pack('<d', now + ttl) .. proof, ttl)
end

-- Returns 1, or 2 if there are waiters to wake.
local function end_claim()
    return redis.call('HDEL', key, claim_field, awaited_field)
end
