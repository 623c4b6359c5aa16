"""The `cbm-jax` command: flags in, calls out."""
