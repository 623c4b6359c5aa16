"""Benchmarks, PyTorch baselines and launch recipes. These are not installed."""
