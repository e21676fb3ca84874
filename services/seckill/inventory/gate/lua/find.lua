-- Orders by id, and each buyer's newest. Winners still in the outbox have not been accepted, and are left out.
local MOST = 100
local state, problem = trusted_state()
if not state then return problem end
local ids, hashes, by_id, by_buyer = decode(ARGV[1]), decode(ARGV[2]), {}, {}
local function note(found, id, order)
  if not order or state.outbox[order[BATCH]] then return false end
  found[#found + 1] = {id, order}
  return true
end
orders.fetch(ids)
for _, id in ipairs(ids) do note(by_id, id, orders.get(id)) end
buyers.fetch(hashes)
for i, hash in ipairs(hashes) do
  local found, complete = {}, true
  for id, order in orders_of(hash, MOST) do complete = note(found, id, order) and complete end
  by_buyer[i] = {found, complete and #found < MOST}
end
return encode({by_id, by_buyer})
