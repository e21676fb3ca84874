"""The order process's gRPC services."""
