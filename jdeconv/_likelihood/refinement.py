"""Giving a likelihood fit a finer mesh where the data have more detail than the usual one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check, Result, Status, concrete
from jdeconv._likelihood.bins import Bins
from jdeconv._likelihood.mesh import COARSE, FINE, Mesh
from jdeconv._summary.summary import Summary

#: With fewer rows, a bin's variance is unknown, and a finer spline has nothing to go on.
FEWEST_ROWS = 200


def checked_mesh(mesh: int | None) -> int | None:
    """A user's size of mesh, or a refusal."""
    if mesh not in (None, COARSE, FINE):
        raise ValueError(f"mesh must be {COARSE}, the limit of {FINE}, or None, but got {mesh!r}.")
    return mesh


def refined(attempt: Callable[[int], tuple[Result, Any]], mesh: int | None, growing: bool) -> Any:
    """The fit on this mesh, or by default on the coarse one unless it is seen to fall short.

    `attempt(cells)` gives a fit, and whether its spline is too stiff for the data. If the
    summary's grid is still `growing`, the finer fit may ask for a finer one.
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
    wanted = (Status.OK, Status.GRID_TOO_COARSE) if growing else (Status.OK,)
    return finer if int(concrete(finer.status)) in wanted else result


def separated(summary: Summary, mesh: Mesh, bins: Bins, check: Check) -> Check:
    """Fail if the coarse mesh has rows in peaks that are narrower than its bins.

    Where a bin is narrower than the error, such a peak is only ties, and says nothing about X.
    """
    if mesh.cells > COARSE:
        return check
    counts, totals = bins.counts.sum(0), summary.comb.sum(0)
    beside = jnp.maximum(counts[:-4], counts[4:])
    excess = counts[2:-2] - 2 * beside - 3 * jnp.sqrt(counts[2:-2])
    sd = matmul(totals, summary.noise.sd) / totals.sum() / mesh.axis.step
    share = jnp.sum(jax.nn.relu(excess) * (jnp.diff(mesh.edges)[1:-1] > sd)) / counts.sum()
    return check.require(~(share > 0.005), Status.MESH_TOO_COARSE)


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
    real = (passed > 0.8 * missed**2 / (1 + missed)) & (size > FEWEST_ROWS)
    # Nor is the mesh at fault where the error leaves fewer features than its spline can follow.
    real &= jnp.sum(joint**2 / (expected[:, None] + 2) / (joint.sum(0) + 1e-6)) > 8
    gross = real & (squares.sum() > 2 * bins) & (missed > 0.05)
    slight = (squares.sum() > 0.8 * bins) | (jnp.max(squares * expected / (expected + 10)) > 20)
    return check.require(~gross, Status.MESH_TOO_COARSE), real & slight & (missed > 1e-3)
