"""Where images are kept: a folder or a bucket, with a cache and locks in Redis."""
