-- Goes in front of the scripts that answer with an entry. It judges nothing, since found.rs does.

-- The reply that `Record` in found.rs takes apart, or false for a key that does not exist. Data that
-- is over `max_bytes` is given as its size. Measuring first spares Redis a copy of a large value, but
-- a user without the right to do so is served all the same.
local function describe(key, max_bytes)
  local size = redis.pcall('HSTRLEN', key, 'data')
  local kind = type(size) == 'number' and size > 0 and 'hash' or redis.call('TYPE', key).ok
  if kind == 'none' then
    return false
  elseif kind == 'string' then
    size = redis.pcall('STRLEN', key)
  end

  local fits, data, fields = type(size) ~= 'number' or size <= max_bytes, false, false
  if kind == 'hash' then
    fields = redis.call(
      'HMGET', key, 'version', 'ca:for', 'ca:fresh', 'ca:status', 'ca:form', 'ca:validator', 'ca:tags',
      'ca:load', fits and 'data' or 'version'
    )
    data = table.remove(fields)
  elseif kind == 'string' and fits then
    data = redis.call('GET', key)
  end
  if not fits then
    data = size
  elseif not data then
    return redis.error_reply('ALIEN ' .. kind)
  elseif #data > max_bytes then
    data = #data
  end
  local time = redis.call('TIME')
  return { data, redis.call('PTTL', key), time[1] * 1000 + math.floor(time[2] / 1000), fields }
end
