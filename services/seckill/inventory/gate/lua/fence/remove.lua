-- Removes an archived event's keys, unless a later epoch or revision has put them to use again.
local state = read_state()
if state and (state.epoch > tonumber(ARGV[1]) or state.revision > tonumber(ARGV[2])) then return 0 end
call('UNLINK', unpack(KEYS))
return 1
