"""Purchases on their way to inventory and back."""
