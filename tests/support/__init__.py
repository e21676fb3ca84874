"""Helpers that the tests share. tests/conftest.py describes them."""
