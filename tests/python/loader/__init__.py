"""The loader: epochs, ranks, states and processes."""
