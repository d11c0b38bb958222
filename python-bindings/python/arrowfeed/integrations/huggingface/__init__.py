"""Hugging Face's `datasets`, and the parts of `arrowfeed.huggingface.Trainer`."""
