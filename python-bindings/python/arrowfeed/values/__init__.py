"""Conversions between Arrow arrays and the values of Python and NumPy."""
