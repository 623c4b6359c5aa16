"""Datasets that are drawn rather than read."""
