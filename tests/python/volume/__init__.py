"""The operators on volumes."""
