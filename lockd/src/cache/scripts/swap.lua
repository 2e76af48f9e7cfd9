-- Replaces an entry that is as the caller saw it. ARGV: its head; the new entry, or nothing to delete it; the TTL.
-- Returns 1, or else what is there.
if redis.call('GETRANGE', KEYS[1], 0, 11) ~= ARGV[1] then
    return redis.call('GET', KEYS[1])
elseif ARGV[2] == '' then
    redis.call('DEL', KEYS[1])
else
    redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
end
return 1
