"""The database's migrations. Each must leave the release before it working, as old workers still run."""
