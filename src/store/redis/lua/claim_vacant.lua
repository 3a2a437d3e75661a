-- Lists the first claim on a key that read.lua has found not to exist, and answers how long the key has
-- to live. If Redis refuses the write, the read still succeeds, and a claim of its own learns why.

local id, recipe, term, placeholder_lifetime = unpack(ARGV, 2)

local claims = line(id, millis() + term, recipe)
local is_listed, life = pcall(save_claims, vacant(KEYS[1]), claims, placeholder_lifetime)
return is_listed and life
