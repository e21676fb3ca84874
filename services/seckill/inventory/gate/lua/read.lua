-- Where the gate stands. With ARGV[1] set to 1, its definition and its items too.
-- ARGV[2] and ARGV[3] are the ledger's feed number and count of orders, which are kept to show a later loss.
local state, replicated = trusted_state()
if not state then return replicated end
local sequence, stored = tonumber(ARGV[2]), tonumber(ARGV[3])
local full = is_full()
if sequence > (state.sequence or 0) and not full then
  state.sequence, state.stored = sequence, math.max(stored, state.stored or 0)
  call('SET', STATE, encode(state))
end
local status = encode({
  epoch = state.epoch, revision = state.revision, transition = state.transition, orders = state.orders,
  sequence = state.sequence, stored = state.stored, stopped = state.stopped, is_full_copy = state.is_full_copy,
  unsettled = state.unsettled, stale = stale_batches(state), replicated = replicated, full = full, now_ms = now_ms,
  started = now_ms >= state.terms.starts_ms, over = now_ms >= state.terms.ends_ms,
})
if ARGV[1] ~= '1' then return {status} end
return {status, call('GET', DEFINITION), call('HGETALL', ITEMS)}
