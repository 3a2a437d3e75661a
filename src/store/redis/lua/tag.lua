-- A tag's current stamp. A tag without one takes the `proposal`, if there is a proposal.
--
-- The record is made to live for at least `needed` milliseconds. A new expiry voids every local
-- copy that carries the tag, so the record gets twice that, and most calls change nothing.

local proposal, needed = ARGV[1], tonumber(ARGV[2])
local granted = string.format('%.0f', 2 * needed)

local stamp = redis.call('GET', KEYS[1])
if not stamp and proposal ~= '' then
  redis.call('SET', KEYS[1], proposal, 'PX', granted)
  return proposal
end
if stamp and redis.call('PTTL', KEYS[1]) < needed then
  redis.call('PEXPIRE', KEYS[1], granted)
end
return stamp
