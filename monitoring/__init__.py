"""Generates the dashboards and the local stack's alert rules: python -m monitoring."""
