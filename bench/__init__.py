"""Benchmarks. Each runs as `python -m bench.NAME` against a local stack whose env file is sourced."""
