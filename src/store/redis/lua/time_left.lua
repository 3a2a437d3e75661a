-- How long a claim has until it lapses, or nil if it is not listed.

local claim = find_claim(open(KEYS[1]), ARGV[1])
return claim and math.max(claim.deadline - millis(), 0) or false
