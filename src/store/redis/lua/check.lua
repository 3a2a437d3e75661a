-- Runs every command that the other scripts use on a scratch key, since one that is refused in
-- the middle of a real script would leave half a write. Answers with the first refusal.

local key = KEYS[1]
local commands = {
  { 'DEL', key }, -- first, so that the check also runs at `maxmemory`
  { 'TIME' },
  { 'TYPE', key },
  { 'SET', key, '', 'PX', 1000 },
  { 'GET', key },
  { 'DEL', key },
  { 'HSET', key, 'data', '' },
  { 'PERSIST', key },
  { 'PEXPIRE', key, 1000 },
  { 'PTTL', key },
  { 'HGET', key, 'data' },
  { 'HMGET', key, 'data' },
  { 'HDEL', key, 'data' },
}
for _, command in ipairs(commands) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    redis.pcall('DEL', key)
    return { command[1], reply.err }
  end
end
return false
