-- Puts a revision in force, unless a later one already is.
local state, problem = trusted_state()
if not state then return problem end
local terms = decode(ARGV[1])
if terms.revision > state.revision then
  define(state, terms, ARGV[2])
  save(state)
end
return 1
