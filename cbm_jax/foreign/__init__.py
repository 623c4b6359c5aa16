"""Auditing a model from another framework, as a function or as its saved predictions."""
