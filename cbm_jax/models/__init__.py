"""Flax Linen encoders, the concept bottleneck model, and weights from PyTorch."""
