-- Goes in front of every script that changes an entry or judges its claims. It, describe.lua and
-- found.rs are the only code that knows the layout of the hash, which docs/redis.md describes.
--
-- Three habits keep a script from stopping halfway, or from running on where it should stop:
-- - It decides everything before its first write.
-- - That write is one that Redis refuses at `maxmemory`. After any write, Redis refuses no more.
-- - It never deletes a hash to write it anew. In a migrating slot, the second step would fail.

-- The version of a placeholder and of an absence. Every other reader takes it for no value.
local NO_VALUE = '0'

-- Our fields count only while `ca:for` equals `version`, so a foreign write voids them all.
local NOTES = {
  'ca:for', 'ca:claims', 'ca:fresh', 'ca:status', 'ca:form', 'ca:validator', 'ca:tags', 'ca:load',
}

-- A script is one instant.
local time
local function micros()
  time = time or redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function millis()
  return math.floor(micros() / 1000)
end

-- Lua's own conversion keeps 14 digits, and a version has 16.
local function digits(number)
  return string.format('%.0f', number)
end

-- A pod of format 1 renews `ca:for` and leaves `ca:load` as it is, so that field names its own
-- version. All absences have one version, but such a pod does remove `ca:status`.
local function is_loaded(record, version, load)
  return record.status and load and load:match('^(%d+) %d+ ') == version
end

local function vacant(key)
  return { key = key, kind = 'none', claims = '' }
end

-- Everything about a key but its data. `version` is nil without a value, and empty for a string.
-- `entry_version` is the same, but an absence has one too.
local function open(key)
  local record, fields = vacant(key), redis.pcall('HMGET', key, 'version', 'first-write', unpack(NOTES))
  record.kind = fields[1] and 'hash' or redis.call('TYPE', key).ok
  if record.kind == 'string' then
    record.version, record.entry_version = '', ''
  elseif record.kind == 'hash' then
    if fields.err then
      error(fields)
    end
    record.is_first_write = table.remove(fields, 2)
    local version = fields[1]
    record.is_alien = not (version and version:find('^%d+$'))
    record.version = version ~= NO_VALUE and version or nil
    record.entry_version = record.version
    record.has_notes = version and fields[2] == version
    if record.has_notes then
      record.claims = fields[3] or ''
      record.fresh, record.status, record.tags = fields[4], fields[5], fields[8]
      if is_loaded(record, version, fields[9]) then
        record.entry_version = version
      end
    end
    record.fields = fields
  else
    record.is_alien = record.kind ~= 'none'
  end
  return record
end

-- What `PTTL` says, as of before the script's first write.
local function life_of(record)
  record.life = record.life or (record.kind == 'none' and -2) or redis.call('PTTL', record.key)
  return record.life
end

local function refuse_alien(record)
  return redis.error_reply('ALIEN ' .. record.kind)
end

local function is_fresh(record)
  return record.entry_version and (not record.fresh or tonumber(record.fresh) > millis())
end

local function next_version(record)
  return digits(math.max(micros(), (tonumber(record.version) or 0) + 1))
end

-- Replaces the value, our fields and the expiry. `notes` has texts by their names, and an empty text
-- leaves its field out. An empty `lifetime` is no expiry. `marker` is what becomes of Dapr's
-- `first-write` field: `set`, `cleared`, or else it stays.
local function rewrite(record, data, version, notes, lifetime, marker)
  local key, set, gone = record.key, { 'data', data, 'version', version }, {}
  -- Backwards, because `ca:for` is needed only if another of our fields is.
  for i = #NOTES, 1, -1 do
    local name = NOTES[i]
    local text = i == 1 and #set > 4 and version or notes[name] or ''
    if text ~= '' then
      set[#set + 1] = name
      set[#set + 1] = text
    elseif record.fields and record.fields[i + 1] then
      gone[#gone + 1] = name
    end
  end
  if marker == 'set' then
    set[#set + 1] = 'first-write'
    set[#set + 1] = '0'
  elseif marker == 'cleared' and record.is_first_write then
    gone[#gone + 1] = 'first-write'
  end

  if record.kind == 'string' then
    redis.call('SET', key, '') -- only so that Redis can refuse it
    redis.call('DEL', key)
  end
  redis.call('HSET', key, unpack(set))
  if #gone > 0 then
    redis.call('HDEL', key, unpack(gone))
  end
  if lifetime ~= '' then
    redis.call('PEXPIRE', key, lifetime)
  elseif record.kind == 'hash' and record.life ~= -1 then
    redis.call('PERSIST', key)
  end
end
