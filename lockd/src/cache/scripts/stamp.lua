-- ARGV: a new stamp; the least TTL. Returns the stamp that holds: the old one, unless it is of another run.
local stamp = redis.call('GET', KEYS[1])
if not stamp or stamp:sub(1, 8) ~= ARGV[1]:sub(1, 8) then
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return ARGV[1]
end
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) / 2 then
    redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return stamp
