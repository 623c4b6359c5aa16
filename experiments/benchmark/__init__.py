"""Times cbm_jax beside PyTorch. Run it with `make bench`."""
