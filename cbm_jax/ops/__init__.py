"""Convolution and pooling that pick their fastest form for the backend they are compiled for."""

from cbm_jax.ops.convolution import conv2d
from cbm_jax.ops.pooling import max_pool

__all__ = ["conv2d", "max_pool"]
