"""`Dataset` with its verbs, and the functions that make one."""
