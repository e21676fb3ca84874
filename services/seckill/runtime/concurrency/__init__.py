"""Ways to share and bound work within one process: batches, single flight, semaphores and breakers."""
