"""The gate: each event's keys in Redis, which alone grant units."""
