-- Answers with a fresh entry, or with a running load to wait for, or else lists the claim.
--
-- `defers_to` is how the ids of the loads to wait for begin. `passed_over` is `=` and the version
-- of an entry that the caller has found it cannot use.

local id, stamps, term, placeholder_lifetime, forced, defers_to, passed_over, max_bytes = unpack(ARGV)

local record = open(KEYS[1])
if record.is_alien then
  return refuse_alien(record)
end

local now = millis()
if forced == '' then
  if is_fresh(record) and passed_over ~= '=' .. record.entry_version then
    local value = describe(record.key, tonumber(max_bytes))
    return value.err and value or { 'value', value }
  end
  local ahead
  for other, deadline, other_stamps in record.claims:gmatch(LINE) do
    if tonumber(deadline) > now and other_stamps == stamps and other:sub(1, #defers_to) == defers_to then
      ahead = other
    end
  end
  if ahead then
    return { 'wait', ahead }
  end
end

local claims = record.claims .. line(id, now + term, stamps)
return { 'listed', save_claims(record, claims, placeholder_lifetime) }
