"""The export of compiled expressions to Triton Inference Server."""
