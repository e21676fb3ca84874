"""Who is calling: buyer tokens and their keys."""
