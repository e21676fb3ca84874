"""The sale page and its static files."""
