"""The video operators."""
