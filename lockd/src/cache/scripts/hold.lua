-- ARGV: the claim's new TTL, or 0 to give it up. Returns 0 if the claim is lost.
if not is_own then
    return 0
elseif ARGV[3] == '0' then
    return end_claim()
end
put_claim(tonumber(ARGV[3]))
return 1
