-- The key hashes from place ARGV[2] up to place ARGV[3].
local state, problem = state_in_epoch(tonumber(ARGV[1]))
if not state then return problem end
return call('GETRANGE', KEY_LOG, ARGV[2] * KEY_HASH_LENGTH, ARGV[3] * KEY_HASH_LENGTH - 1)
