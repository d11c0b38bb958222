"""The audio operators."""
