-- Runs a batch of transactions, packed by script.py. Operation codes are those of operations.py.
local blob, call, take = ARGV[1], redis.call, struct.unpack
local GET, MEMBERS, SOME_MEMBERS, COUNT, LIFETIME, REQUIRE_VALUE, REQUIRE_COUNT = 0, 1, 2, 3, 4, 5, 6
local PUT, ADD, DELETE, REMOVE = 7, 8, 9, 10
local READ_BYTES = 2 ^ 19
local MOST_UNSEEN = 8 -- how many members are fetched before their sizes are known
local MOST_ARGUMENTS = 2000 -- unpack() is limited by Lua's stack

local function high(bound)
  return bound == '' and '+' or '(' .. bound
end

local function change_members(command, key, packed, count)
  local arguments, n, at = {}, 0, 1
  for index = 1, count do
    if command == 'ZADD' then
      n = n + 1
      arguments[n] = '0'
    end
    n = n + 1
    arguments[n], at = take('>I4c0', packed, at)
    if n >= MOST_ARGUMENTS or index == count then
      call(command, key, unpack(arguments, 1, n))
      n = 0
    end
  end
end

-- Returns the members, and how many bytes the transaction may still read.
local function some_members(key, low, stop, limit, room)
  local found, n, step = {}, 0, MOST_UNSEEN
  while n < limit and room > 0 do
    step = math.min(step, limit - n)
    local members = call('ZRANGEBYLEX', key, low, stop, 'LIMIT', '0', step)
    for index = 1, #members do
      if room <= 0 then break end
      n, room = n + 1, room - #members[index]
      found[n] = members[index]
    end
    if #members < step or n == limit or room <= 0 then break end
    low, step = '(' .. found[n], math.min(math.ceil(room / #found[n]), MOST_UNSEEN)
  end
  return found, room
end

-- Redis checks its memory limit only at a script's first write, and lets removals through. A transaction that begins
-- by removing may run on a full server, since that is how room is made, but must not open the door for the others.
local probed, full
local function admit(code, key)
  if code < DELETE then
    if full then error(full) end
  elseif not probed then
    probed = true
    local reply = redis.pcall('ZADD', key, 'XX', '0', '')
    if type(reply) == 'table' and string.find(reply.err, 'OOM') then full = reply end
  end
end

local function run(at, stop)
  local reads, writing, room = {}, false, READ_BYTES
  while at < stop do
    local code, key, number, a, b
    code, key, number, a, b, at = take('>BI4i8I4c0I4c0', blob, at)
    key = KEYS[key]
    if code >= PUT and not writing then
      writing = true
      if full or code >= DELETE then admit(code, key) end
    end
    if code == ADD then
      if number == 1 then call('ZADD', key, '0', a) else change_members('ZADD', key, a, number) end
    elseif code == REQUIRE_COUNT then
      if call('ZLEXCOUNT', key, '[' .. a, high(b)) ~= number then return false end
    elseif code == REQUIRE_VALUE then
      if (call('GET', key) or '') ~= a then return false end
    elseif code == MEMBERS then
      reads[#reads + 1] = call('ZRANGEBYLEX', key, '[' .. a, high(b), 'LIMIT', '0', number)
    elseif code == SOME_MEMBERS then
      reads[#reads + 1], room = some_members(key, '[' .. a, high(b), number, room)
    elseif code == GET then
      reads[#reads + 1] = call('GET', key)
    elseif code == REMOVE then
      if number == 1 then call('ZREM', key, a) else change_members('ZREM', key, a, number) end
    elseif code == PUT then
      if number > 0 then call('SET', key, a, 'PX', number) else call('SET', key, a) end
    elseif code == COUNT then
      local found = call('ZLEXCOUNT', key, '[' .. a, high(b))
      reads[#reads + 1] = number < 0 and found or math.min(found, number)
    elseif code == DELETE then
      call('UNLINK', key)
    elseif code == LIFETIME then
      reads[#reads + 1] = call('PTTL', key)
    else
      call('ZREMRANGEBYLEX', key, '[' .. a, high(b))
    end
  end
  return reads
end

-- While a slot leaves a cluster node, a key that this script empties is taken to have left, and the next command on it
-- would fail in mid-transaction. A key that never exists shows this before anything is written.
local probe = redis.pcall('GET', KEYS[1] .. ':absent')
if type(probe) == 'table' then return redis.error_reply('TRYAGAIN ' .. probe.err) end

local outcomes, at = {}, 1
while at <= #blob do
  local length, start = take('>I4', blob, at)
  at = start + length
  -- One transaction's error is its own: it comes back as text, and the others still run.
  local ran, outcome = pcall(run, start, at)
  if not ran and type(outcome) == 'table' then outcome = outcome.err end
  outcomes[#outcomes + 1] = outcome
end
return outcomes
