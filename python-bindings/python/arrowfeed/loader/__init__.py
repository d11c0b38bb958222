"""The loader, and the conversion of its batches for each framework."""
