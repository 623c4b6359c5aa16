"""Frozen settings, presets, and the plan that they resolve to. This layer imports no JAX."""
