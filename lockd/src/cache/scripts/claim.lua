-- ARGV: the claim's TTL; the head of the value that the caller saw; the id of a claim that it knows to be
-- invalidated; whether it will wait. Returns 1 if it has the claim, 0 if the value has changed, or else the rival claim.
local value = redis.call('HGET', key, value_field)
if (value and value:sub(1, 24) or '') ~= ARGV[4] then
    return 0
end
if claim and not is_own and claim:sub(9, 16) ~= ARGV[5] then
    if ARGV[6] == '1' then
        redis.call('HSETNX', key, awaited_field, '')
    end
    return claim
end
put_claim(tonumber(ARGV[3]))
return 1
