"""The products table, its cache, and what keeps the two alike."""
