-- Drops a stamped gate's copy of the orders, once the ledger has been sealed with them.
local state = read_state()
if not (state and state.epoch == tonumber(ARGV[1])) then return redis.error_reply('CLOSED its epoch has changed') end
if state.copy_epoch then empty(state.epoch, state.stamped_ms, state.stopped) end
return 1
