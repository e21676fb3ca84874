-- One entry of the outbox, or nothing if it has been settled.
local state, problem = state_in_epoch(tonumber(ARGV[1]))
if not state then return problem end
return call('HGET', OUTBOX, ARGV[2])
