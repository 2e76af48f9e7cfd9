-- With ARGV, a delay in milliseconds and an invalidation, it queues that. Without, it returns some that are due.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if ARGV[1] then
    return redis.call('ZADD', KEYS[1], string.format('%d', now + ARGV[1]), ARGV[2])
end
return redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now), 'LIMIT', 0, 256)
