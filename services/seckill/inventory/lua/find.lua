-- Orders by id, or a buyer's newest. Winners still in the outbox have not been accepted, and are left out.
local state, problem = trusted_state()
if not state then return problem end
local ids, buyer_hash, found = decode(ARGV[1]), ARGV[2], {}
local function note(id, order)
  if order and not state.outbox[order[BATCH]] then found[#found + 1] = {id, order} end
end
orders.fetch(ids)
for _, id in ipairs(ids) do note(id, orders.get(id)) end
for id, order in orders_of(buyer_hash, 100) do note(id, order) end
return encode(found)
