-- Puts a revision in force, unless a later one already is. ARGV[3] is an emergency stop that the ledger now has.
local state, problem = trusted_state()
if not state then return problem end
local terms = decode(ARGV[1])
if terms.revision > state.revision then define(state, terms, ARGV[2]) end
if state.stopped == tonumber(ARGV[3]) then state.stopped = nil end
save(state)
return 1
