"""The clients of Redis and the database, and what the clients of all stores share."""
