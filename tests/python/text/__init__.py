"""Tokenizers, chat templates and the other operators on text."""
