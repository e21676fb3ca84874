"""The ledger's tables, and the SQL that reads them and defines events."""
