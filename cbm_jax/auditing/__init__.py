"""Runs a model over a split and gathers its metrics."""
