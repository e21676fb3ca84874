-- Decides a batch of attempts, in order.
-- ARGV[1]: ids, SKUs, quantities and event-token marks, as columns, and two switches.
-- ARGV[2]: the rest of what publishing needs, which passes through to the outbox.

local state, replicated = trusted_state()
if not state then return replicated end

local batch = decode(ARGV[1])
local ids, skus, quantities, event_tokens = batch.ids, batch.skus, batch.quantities, batch.event_tokens
local terms, number = state.terms, state.batches + 1
local expires_ms = terms.hold_ms > 0 and now_ms + terms.hold_ms or 0
local is_stale = #stale_batches(state) > 0

local shut
if now_ms >= terms.ends_ms then shut = ENDED
elseif terms.paused or state.stopped then shut = PAUSED
elseif now_ms < terms.starts_ms then shut = NOT_STARTED end

-- A full Redis still answers repeats and refusals, and writes nothing.
local full, refusal
if not shut then full, refusal = is_full() end
if refusal then return refusal end
local may_write = not shut and not full
local may_grant = may_write and batch.may_publish and state.unsettled < MAX_OUTBOX_BATCHES

local hashes = buyer_hashes(ids)
buyers.fetch(hashes)
local known_buyers, of_known_buyers = buyers.values, {}
for i = 1, #ids do
  if known_buyers[hashes[i]] then of_known_buyers[#of_known_buyers + 1] = ids[i] end
end
orders.fetch(of_known_buyers)

-- A token bucket is one number: when it will be full again. Times count from the epoch's start, as a double could
-- not add a microsecond's fraction to Unix time. Returns the new number, or nil and the milliseconds to wait.
local now_us = (now_ms - state.stamped_ms) * 1000 + time[2] % 1000
local function take_token(bucket, full_us)
  local debt = full_us - now_us
  if debt < 0 or debt > bucket.depth_us + bucket.token_us then debt = 0 end  -- the second is left from a slower rate
  local over = debt + bucket.token_us * 0.999 - bucket.depth_us
  if over > 0 then return nil, math.ceil(over / 1000) end
  return now_us + debt + bucket.token_us
end

-- A buyer's number matters only until the bucket is full. So instead of a key with a TTL for each buyer there are two
-- hashes, and the older is dropped each time that a bucket would have filled. A buyer who wins at the first attempt is
-- in neither: the order's time says when the token was taken.
local buyer_bucket, event_bucket = terms.buyer_bucket, terms.event_bucket
local period_ms = buyer_bucket and math.ceil(buyer_bucket.depth_us / 1000) + 1000
local function read_buckets(key)
  return buyer_bucket and not shut and call('EXISTS', key) == 1 and call('HMGET', key, unpack(hashes)) or {}
end
local recent, older, spent = read_buckets(BUCKETS), read_buckets(OLD_BUCKETS), {}

local function buyer_full_us(i, buyer)
  local packed = recent[i] or older[i]
  if packed then return (struct.unpack('d', packed)) end
  if not buyer then return nil end
  return (orders.get(hashes[i] .. buyer[NEWEST])[ACCEPTED_MS] - state.stamped_ms) * 1000 + buyer_bucket.token_us
end

local function live_order(buyer_hash, sku)
  for id, order in orders_of(buyer_hash, 8) do
    if is_live(order[ORDER_STATE]) and (not sku or order[SKU] == sku) then return id end
  end
end

local winners, prices, awaited, adders = {}, {}, {}, {}
local names

-- What follows the buyer's bucket.
local function sell(i, item, buyer)
  if event_bucket then
    local full_us, wait_ms = take_token(event_bucket, state.event_full_us)
    if not full_us then return RATE_LIMITED, wait_ms end
    state.event_full_us = full_us
  end

  local sku, quantity = skus[i], quantities[i]
  if (buyer and buyer[LIVE_UNITS] or 0) + quantity > terms.limit then return LIMIT_REACHED, live_order(hashes[i]) end
  if item.limit > 0 and (buyer and buyer[LIVE_BY_SKU][sku] or 0) + quantity > item.limit then
    return LIMIT_REACHED, live_order(hashes[i], sku)
  end

  if item.available < quantity then
    if is_stale then return UNAVAILABLE end
    return SOLD_OUT, item.available > 0 and item.available or nil
  end
  -- A gateway with a lease would tell this winner's retry "sold out".
  if now_ms < item.leased_until_ms then return REOPENING, item.leased_until_ms - now_ms end
  if not may_grant then return UNAVAILABLE end

  item.available, item.granted = item.available - quantity, item.granted + quantity
  local by_quantity = adders[sku]
  if not by_quantity then
    by_quantity = {}
    adders[sku], items.changed[sku], prices[#prices + 1] = by_quantity, true, {sku, item.price}
  end
  by_quantity[quantity] = by_quantity[quantity] or adder({sku, quantity, QUEUED, now_ms, expires_ms, item.price, number})
  names = names or decode(ARGV[2]).buyers
  by_quantity[quantity](ids[i], hashes[i], names[i])
  winners[#winners + 1] = i - 1
  return ACCEPTED
end

-- Returns the outcome, and for some outcomes a note.
local function decide(i)
  local hash, sku = hashes[i], skus[i]
  local buyer = known_buyers[hash] and buyers.get(hash)
  local earlier = buyer and orders.get(ids[i])
  if earlier then
    if earlier[SKU] ~= sku or earlier[QUANTITY] ~= quantities[i] then return KEY_REUSED end
    if state.outbox[earlier[BATCH]] or earlier[BATCH] == number then
      if not batch.may_publish then return UNAVAILABLE end
      awaited[#awaited + 1] = {i - 1, earlier[BATCH]}
    end
    return REPEATED, earlier
  end

  local item = items.get(sku)
  if not item or not item.price then return NOT_FOUND end
  if terms.require_event_token and not event_tokens[i] then return UNAUTHENTICATED end
  if shut then return shut, shut == NOT_STARTED and terms.starts_ms - now_ms or nil end
  if not buyer_bucket then return sell(i, item, buyer) end

  local was_full_us = spent[hash] or buyer_full_us(i, buyer)
  local full_us, wait_ms = take_token(buyer_bucket, was_full_us or 0)
  if not full_us then return RATE_LIMITED, wait_ms end
  local outcome, note = sell(i, item, buyer)
  if was_full_us or outcome ~= ACCEPTED then spent[hash] = full_us end
  return outcome, note
end

local outcomes, notes = {}, {}
for i = 1, #ids do
  local outcome, note = decide(i)
  outcomes[i] = outcome
  if note then notes[#notes + 1] = {i - 1, note} end
end

local leased = {}
if batch.wants_lease and may_write and not is_stale and state.orders + #winners <= MAX_LEASED_ORDERS then
  for sku, item in pairs(items.values) do
    if item and item.price and item.available <= 0 then
      item.leased_until_ms, items.changed[sku] = now_ms + LEASE_MS + 1, true
      leased[#leased + 1] = sku
    end
  end
end

local grant = {epoch = state.epoch, batch = number, accepted_ms = now_ms, expires_ms = expires_ms, winners = winners, prices = prices}
if #winners > 0 then
  call('HSET', OUTBOX, number, '\147' .. encode(grant) .. ARGV[1] .. ARGV[2])  -- \147 starts a list of three
  state.batches, state.outbox[number], state.unsettled = number, now_ms, state.unsettled + 1
end
if may_write and next(spent) then
  local fields, n = {}, 0
  for hash, full_us in pairs(spent) do fields[n + 1], fields[n + 2], n = hash, struct.pack('d', full_us), n + 2 end
  call('HSET', BUCKETS, unpack(fields))
  call('PEXPIRE', BUCKETS, period_ms)
  if now_ms - state.rotated_ms >= period_ms then
    call('UNLINK', OLD_BUCKETS)
    call('RENAME', BUCKETS, OLD_BUCKETS)
    state.rotated_ms = now_ms
  end
end
if may_write then save(state) end

return encode({
  outcomes = outcomes, notes = notes, grant = grant, awaited = awaited, replicated = replicated, full = full,
  leased = leased, lease_ms = math.max(0, math.min(LEASE_MS, terms.ends_ms - now_ms)), orders = state.orders,
})
