-- ARGV: how long it is fresh; how long it is kept; whether it was found; the value. Returns 0 if the claim is lost.
if not is_own then
    return 0
end
local fresh, kept = tonumber(ARGV[3]), tonumber(ARGV[4])
put(value_field, struct.pack('<ddc0B', now + fresh, now + kept, proof, tonumber(ARGV[5])) .. ARGV[6], kept)
return end_claim()
