"""The order service and its worker. They own the SQL ledger, which is the truth about every sale."""
