"""The verbs of a dataset, and its sources in memory."""
