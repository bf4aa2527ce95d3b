"""Giving a likelihood fit a finer mesh where the data have more detail than the usual one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check, Result, Status, concrete
from jdeconv._estimators.likelihood.mesh import COARSE, FINE


def checked_mesh(mesh: int | None) -> int | None:
    """A user's size of mesh, or a refusal."""
    if mesh not in (None, COARSE, FINE):
        raise ValueError(f"mesh must be {COARSE}, the limit of {FINE}, or None, but got {mesh!r}.")
    return mesh


def refined(attempt: Callable[[int], tuple[Result, Any]], mesh: int | None) -> Any:
    """The fit on this mesh, or by default on the coarse one unless it is seen to fall short.

    `attempt(cells)` gives a fit, and whether its spline is too stiff for the data.
    """
    result, stiff = attempt(mesh or COARSE)
    found = None if mesh else result.check.read()
    if found is None:
        return result
    if found[0] in (Status.MESH_TOO_COARSE, Status.NOT_CONVERGED):
        return attempt(FINE)[0]
    if found[0] != Status.OK or not concrete(stiff):
        return result
    finer = attempt(FINE)[0]
    return result if concrete(finer.status) == Status.NOT_CONVERGED else finer


def judged(check: Check, residuals: Array, joint: Array) -> tuple[Check, Array]:
    """Fail if the coarse mesh has missed much, and say whether it has missed anything.

    `joint` holds the expected counts, of shape (bins, nodes). Each bin's residual has about the
    variance of its count. Rows are shared between bins, so χ² is then 0.5 a bin under a true model,
    and 1 in a bootstrap sample.
    """
    if joint.shape[1] > COARSE + 1:
        return check, jnp.asarray(False)
    residuals, joint = jax.lax.stop_gradient((residuals, joint))
    expected = joint.sum(1)
    damped, size = residuals / (expected + 2), expected.sum()
    squares, bins = residuals * damped, jnp.sum(expected / (expected + 2))
    missed = (squares.sum() - bins / 2) / size
    # Detail that could not have come through the error, such as rounding, is none of X's.
    passed = jnp.sum(matmul(damped, joint) ** 2 / (joint.sum(0) + 1e-6)) / size
    real = passed > 0.8 * missed**2
    gross = real & (squares.sum() > 2 * bins) & (missed > 0.05)
    slight = (squares.sum() > 0.8 * bins) | (jnp.max(squares * expected / (expected + 10)) > 20)
    return check.require(~gross, Status.MESH_TOO_COARSE), real & slight & (missed > 1e-3)
