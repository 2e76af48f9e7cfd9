-- Gives a load the next free moment. ARGV: loads a second; the longest delay in milliseconds. Returns the delay, or -1.
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local turn = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now)
if turn - now > tonumber(ARGV[2]) then
    return -1
end
local after = turn + 1000 / ARGV[1]
redis.call('SET', KEYS[1], string.format('%.3f', after), 'PX', math.ceil(after - now) + 1)
return math.floor(turn - now)
