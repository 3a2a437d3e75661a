-- Moves a claim's deadline. Answers whether it is still listed, and how long the key has to live.

local id, term, placeholder_lifetime = unpack(ARGV)

local record = open(KEYS[1])
local claim = find_claim(record, id)
if not claim then
  return { 0, false }
end
local claims = claim.earlier .. line(id, millis() + term, claim.stamps) .. claim.later
return { 1, save_claims(record, claims, placeholder_lifetime) }
