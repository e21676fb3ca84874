-- The emergency stop, for when the ledger cannot take it. It outlasts a fence. Returns 0 if there is no gate to stop.
local state = read_state()
if not state then return 0 end
state.stopped = math.max(now_ms, (state.stopped or 0) + 1)
call('SET', STATE, encode(state))
return 1
