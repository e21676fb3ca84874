-- Where the gate stands. With ARGV[1] set to 1, its definition and its items too.
local state, replicated = trusted_state()
if not state then return replicated end
local status = encode({
  epoch = state.epoch, revision = state.revision, transition = state.transition, orders = state.orders,
  unsettled = state.unsettled, stale = stale_batches(state), replicated = replicated, now_ms = now_ms,
  selling = now_ms >= state.terms.starts_ms and now_ms < state.terms.ends_ms,
})
if ARGV[1] ~= '1' then return {status} end
return {status, call('GET', DEFINITION), call('HGETALL', ITEMS)}
