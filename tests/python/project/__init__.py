"""The command line, the manual, the examples and the project's own tools."""
