"""Logs, traces and the upkeep of metrics."""
