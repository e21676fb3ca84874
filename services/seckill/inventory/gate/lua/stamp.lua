-- Step 2 of the fence: closes the gate in a new epoch, and empties it.
-- Returns that epoch, or a higher one if the gate has already been through it.
local epoch, state = tonumber(ARGV[1]), read_state()
if state and state.epoch > epoch then return state.epoch end
if state and state.epoch == epoch and state.open then return epoch + 1 end
call('UNLINK', unpack(KEYS, 2))
save({
  epoch = epoch, open = false, server = (identify()), stamped_ms = now_ms, revision = 0, transition = 0,
  orders = 0, buyers = 0, items = 0, unsettled = 0, outbox = {}, batches = 0, event_full_us = 0, rotated_ms = now_ms,
})
return epoch
