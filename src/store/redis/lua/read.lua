-- Answers with what the key holds. If it does not exist and the reader has sent a claim, claim_vacant.lua
-- follows. This comes first, so that a hit does not pay for defining that script's functions.

local described = describe(KEYS[1], tonumber(ARGV[1]))
if described or not ARGV[2] then
  return described
end
