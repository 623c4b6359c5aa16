"""A sparse linear predictor (Wong, Santurkar and Madry, 2021): an elastic net, along its path."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from cbm_jax.ops.types import Scalar

L1_SHARE = 0.99
_STRENGTHS = np.geomspace(1, 1e-3, 25)  # As shares of the least one that leaves no weight.
_PATIENCE = 3  # The path ends after this many strengths with no gain on the validation split.
_MOST_STEPS = 3000
_LEAST_PRIOR = 1e-3  # In samples. A class that never occurs starts from a finite bias.
# The steps in all and since a restart, the weights, the point ahead, and whether to go on.
_Carry = tuple[Scalar, Scalar, jax.Array, jax.Array, jax.Array | bool]


class Labelled(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray


class Fit(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray
    strength: float


def fit_sparse(train: Labelled, val: Labelled, classes: int) -> Fit:
    """The most penalised fit whose validation loss is within one standard error of the least.

    That is the rule of Breiman et al. (1984), which glmnet calls `lambda.1se`.
    """
    fits, losses = [], []
    for fit in elastic_net_path(train, classes):
        logs = special.log_softmax(val.inputs.astype(np.float64) @ fit.kernel + fit.bias, axis=1)
        fits.append(fit)
        losses.append(-logs[np.arange(len(logs)), val.labels])
        means = np.mean(losses, axis=1)
        if len(means) - means.argmin() > _PATIENCE:
            break
    error = losses[means.argmin()].std() / np.sqrt(len(val.labels))
    return fits[np.argmax(means <= means.min() + error)]


def elastic_net_path(train: Labelled, classes: int, tolerance: float = 0.01) -> Iterator[Fit]:
    """From no weights to many. Each fit minimises the mean cross entropy plus the penalty.

    The penalty is `strength * (L1_SHARE * |kernel| + (1 - L1_SHARE) * kernel**2 / 2)`, summed. The
    inputs are not rescaled, as that would magnify the noise in a concept that hardly varies.
    A fit is done when its gradients meet the optimum's conditions to `tolerance * strength`.
    """
    centre = train.inputs.mean(0, dtype=np.float64)
    x, truth = (train.inputs - centre).astype("f"), np.eye(classes, dtype="f")[train.labels]
    greatest = max(np.abs(x.T @ truth).max() / len(x) / L1_SHARE, 1e-6)

    # The bias is the last row of the weights. A softmax's curvature is at most a half, so these
    # steps, one for each row, cannot overshoot.
    x = np.column_stack([x, np.ones(len(x), "f")])
    gram = (x.T @ x / len(x)).astype(np.float64)
    sizes = np.sqrt(np.diag(gram)).clip(min=1e-4)
    steps = 2 / np.linalg.eigvalsh(gram / np.outer(sizes, sizes))[-1] / sizes[:, None] ** 2
    weights: np.ndarray = np.zeros((x.shape[1], classes), "f")
    weights[-1] = np.log((truth.sum(0) + _LEAST_PRIOR) / len(x))

    problem = jax.device_put((x, truth, steps.astype("f")))
    for strength in 1.001 * greatest * _STRENGTHS:
        weights = np.asarray(_solve(weights, *problem, np.float32(strength), tolerance))
        kernel = weights[:-1]
        yield Fit(kernel, (weights[-1] - centre @ kernel).astype("f"), float(strength))


@jax.jit
def _solve(
    weights: jax.Array,
    x: jax.Array,
    truth: jax.Array,
    steps: jax.Array,
    strength: Scalar,
    within: Scalar,
) -> jax.Array:
    """FISTA (Beck and Teboulle, 2009), with the restarts of O'Donoghue and Candes (2015)."""
    shrink = (steps * strength).at[-1].set(0)

    def step(carry: _Carry) -> _Carry:
        count, run, weights, ahead, _ = carry
        with jax.default_matmul_precision("highest"):
            # Classes come first, since a softmax is slow along a short last axis.
            errors = jax.nn.softmax(ahead.T @ x.T, axis=0) - truth.T
            moved = ahead - steps * (errors @ x).T / len(x)
        kept = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - L1_SHARE * shrink, 0)
        new = kept / (1 + (1 - L1_SHARE) * shrink)
        residual = (ahead - new) / steps
        run = jnp.where(jnp.sum(residual * (new - weights)) > 0, 0, run + 1)
        ahead = new + (run / (run + 3)).astype(new.dtype) * (new - weights)
        return count + 1, run, new, ahead, jnp.abs(residual).max() > within * strength

    def unfinished(carry: _Carry) -> jax.Array | bool:
        return carry[-1] & (carry[0] < _MOST_STEPS)

    start: _Carry = 0, 0, weights, weights, True
    return jax.lax.while_loop(unfinished, step, start)[2]
