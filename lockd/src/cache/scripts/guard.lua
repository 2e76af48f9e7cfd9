-- Changes a guard. ARGV[1] says how. Only `begin` ever creates one.
local key, HEAD = KEYS[1], 29
local head = redis.call('GETRANGE', key, 0, HEAD - 1)
local now = tonumber(redis.call('TIME')[1])

if ARGV[1] == 'begin' then
    -- ARGV: the head of an empty guard; for how many seconds the log is to be kept. Returns the id and the length.
    if head:sub(9, 16) ~= ARGV[2]:sub(9, 16) then
        head = ARGV[2]
        redis.call('SET', key, head)
    end
    redis.call('SETRANGE', key, 17, struct.pack('<d', now + ARGV[3]))
    return { head:sub(1, 8), redis.call('STRLEN', key) }
elseif head == '' then
    return 0
end

local state, building_until, filter_bytes = struct.unpack('<BdI4', head, 17)
if ARGV[1] == 'add' then
    -- ARGV: records. Returns 1 if the log is long enough to be folded into the filter.
    local log_bytes = redis.call('APPEND', key, ARGV[2]) - HEAD - filter_bytes
    return (log_bytes > math.max(filter_bytes, 65536) and building_until < now) and 1 or 0
elseif ARGV[1] == 'doubt' then
    -- ARGV: a new id, which also voids the builds under way.
    redis.call('SETRANGE', key, 0, ARGV[2])
    redis.call('SETRANGE', key, 16, state == 0 and '\0' or '\2')
    return 0
end

-- `fold` or `finish`. ARGV: the id and the length that the new filter starts from; its head and its bytes.
if head:sub(1, 8) ~= ARGV[2] or (ARGV[1] == 'fold' and building_until >= now) then
    return 0
end
local later = redis.call('GETRANGE', key, ARGV[3], -1)
redis.call('SET', key, ARGV[4])
redis.call('APPEND', key, later)
return 1
