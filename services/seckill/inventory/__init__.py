"""The inventory service. It owns the gate in Redis, which alone grants units and can be rebuilt from the ledger."""
