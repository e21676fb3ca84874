-- Step 5 of the fence: adds a page of the snapshot's orders, of which ARGV[2] came before.
local state, problem = state_in_epoch(tonumber(ARGV[1]), true)
if not state then return problem end
if state.open or state.orders ~= tonumber(ARGV[2]) then return state.orders end
local ids, skus, quantities, states, accepted_ms, expires_ms, prices = unpack(decode(ARGV[3]))
local hashes = buyer_hashes(ids)
buyers.fetch(hashes)
for i = 1, #ids do
  add_order(ids[i], hashes[i], {skus[i], quantities[i], states[i], accepted_ms[i], expires_ms[i], prices[i], 0, ''})
end
save(state)
return state.orders
