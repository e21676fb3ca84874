"""Originals and renditions in a folder or a bucket."""
