"""The process behind a running stack: what it starts, and how it keeps that running."""
