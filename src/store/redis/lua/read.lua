-- The key's value, fresh or not. A placeholder is no value.

local record = open(KEYS[1])
if record.is_alien then
  return refuse_alien(record)
end
return record.version and describe(record) or false
