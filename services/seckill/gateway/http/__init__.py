"""The HTTP server and its router. Nothing here knows a route."""
