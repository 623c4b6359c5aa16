"""The host side of cbm_jax: datasets, their generators and readers. It imports no JAX."""
