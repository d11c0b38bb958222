"""Users' Python functions."""
