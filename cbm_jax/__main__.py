"""`python -m cbm_jax` is `cbm-jax`."""

import sys

from cbm_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
