"""The ledger's side of the fence: finding that it has lost data, taking that back from the gate, and sealing."""
