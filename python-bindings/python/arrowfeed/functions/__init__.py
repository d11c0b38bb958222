"""Users' Python functions: how they are called, identified and given a schema."""
