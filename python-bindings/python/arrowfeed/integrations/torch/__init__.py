"""A dataset for PyTorch's own `DataLoader`."""
