"""The HTTP APIs: tokens, batching and in-process caches, with no data of its own."""
