-- The shared level. ARGV[1] names the operation; every one of them is safe to send twice.
--   meta     head: the number of the last invalidation; floor: the log is whole above it; bytes; down_until
--   entries  key -> value
--   expiry   key, scored by the end of its use
--   changed  key, scored by the number of its last invalidation: the log
local meta, entries, expiry, changed = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local LOG_LENGTH, PRUNED_AT_ONCE = 10000, 1000
local operation, overhead = ARGV[1], tonumber(ARGV[2])

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now_ms = math.floor(now_us / 1000)
local state = redis.call('HMGET', meta, 'head', 'floor', 'down_until')
local head, floor = tonumber(state[1]), tonumber(state[2])
local source_down = (tonumber(state[3]) or 0) > now_ms and 1 or 0

-- Numbers follow the clock, so that they keep rising after Redis has lost its data.
local function advance(past)
  head = math.max(now_us, past + 1)
  redis.call('HSET', meta, 'head', head)
end

local function clear(past)
  advance(past)
  floor = head
  redis.call('HSET', meta, 'floor', floor, 'bytes', 0)
  redis.call('UNLINK', entries, expiry, changed)
end

-- Returns the bytes that it freed.
local function remove(key)
  local length = redis.call('HSTRLEN', entries, key)
  redis.call('HDEL', entries, key)
  redis.call('ZREM', expiry, key)
  return length > 0 and length + #key + overhead or 0
end

local function count_freed(bytes)
  if bytes > 0 then redis.call('HINCRBY', meta, 'bytes', -bytes) end
end

if not floor then clear(0) end

-- look KEY...
if operation == 'look' then
  return {now_ms, head, source_down, redis.call('HMGET', entries, unpack(ARGV, 3))}
end

-- store HEAD_BEFORE_THE_LOAD MAX_BYTES (KEY USABLE_UNTIL VALUE)...
if operation == 'store' then
  local began, max_bytes = tonumber(ARGV[3]), tonumber(ARGV[4])
  if began < floor or began > head then return 0 end
  -- A full Redis refuses only a script's first write, so that write must be one that can be refused.
  local bytes = redis.call('HINCRBY', meta, 'bytes', 0)
  for i = 5, #ARGV, 3 do
    local key, value = ARGV[i], ARGV[i + 2]
    if (tonumber(redis.call('ZSCORE', changed, key)) or 0) <= began then
      bytes = bytes - remove(key) + #value + #key + overhead
      redis.call('HSET', entries, key, value)
      redis.call('ZADD', expiry, ARGV[i + 1], key)
    end
  end
  while bytes > max_bytes do
    local first = redis.call('ZRANGE', expiry, 0, 0)[1]
    bytes = first and bytes - remove(first) or 0
  end
  redis.call('HSET', meta, 'bytes', bytes, 'down_until', 0)
  return 1
end

-- down FOR_MS
if operation == 'down' then
  return redis.call('HSET', meta, 'down_until', now_ms + ARGV[3])
end

-- sync CURSOR CLEAR KEY...: invalidates, and returns what was invalidated after the cursor.
local cursor, freed = tonumber(ARGV[3]), 0
if ARGV[4] == '1' or cursor > head then -- a cursor from the future shows that Redis was rolled back
  clear(math.max(cursor, head))
elseif #ARGV > 4 then
  advance(head)
  for i = 5, #ARGV do
    freed = freed + remove(ARGV[i])
    redis.call('ZADD', changed, head, ARGV[i])
  end
  local cut = redis.call('ZRANGE', changed, -LOG_LENGTH - 1, -LOG_LENGTH - 1, 'WITHSCORES')[2]
  if cut then
    floor = tonumber(cut)
    redis.call('HSET', meta, 'floor', floor)
    redis.call('ZREMRANGEBYSCORE', changed, '-inf', cut)
  end
end
for _, key in ipairs(redis.call('ZRANGEBYSCORE', expiry, '-inf', now_ms, 'LIMIT', 0, PRUNED_AT_ONCE)) do
  freed = freed + remove(key)
end
count_freed(freed)
if cursor < floor then return {head, source_down, 1, {}} end
return {head, source_down, 0, redis.call('ZRANGEBYSCORE', changed, cursor + 1, '+inf')}
