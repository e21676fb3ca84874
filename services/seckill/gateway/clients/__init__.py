"""The gateway's calls to the services, with their batches and caches."""
