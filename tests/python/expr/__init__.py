"""Expressions and random draws."""
