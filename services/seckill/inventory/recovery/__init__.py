"""What keeps a gate true to the ledger: the reconciler, the audit and the fence."""
