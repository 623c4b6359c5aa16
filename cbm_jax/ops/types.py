"""Names for the kinds of value that the numerical code passes around."""

from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
ArrayT = TypeVar("ArrayT", jax.Array, np.ndarray)  # The result is of the library that was given.
Scalar: TypeAlias = jax.Array | float  # A number, which may be traced.
PyTree: TypeAlias = Any  # Arrays in any nest of containers, which no static type can describe.
