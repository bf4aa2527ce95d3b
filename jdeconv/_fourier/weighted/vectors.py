"""The rows of several variables that the weighted KDE takes, and their bandwidth matrix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.isolation import gate
from jdeconv._base.numerics import matmul, power_of_two
from jdeconv._base.status import Check, Result, Status
from jdeconv._base.tracing import concrete, is_known, is_traced
from jdeconv._fourier.weighted.sheather_jones import first_cells, sheather_jones
from jdeconv._laws.families import Normal
from jdeconv._laws.kernels import Gaussian
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._rows.rows import Rows
from jdeconv._rows.vectors import Vectors, read_vectors
from jdeconv._summary.plan import fit
from jdeconv._summary.summary import Summary


def require_one_covariance(noise: Any) -> None:
    """Refuse the errors of several variables that only the likelihood engine can take."""
    if not isinstance(noise, MultivariateNormal):
        return
    if noise.columns() or (not is_traced(noise) and np.isinf(noise.cov).any()):
        raise ValueError(
            "weighted_kde needs one finite covariance for all rows. For one covariance a row, or "
            "coordinates that were not measured, use jd.density."
        )


def make_vectors(w: Any, noise: Any, weights: Any) -> Vectors:
    """Checked rows that share one finite covariance."""
    # The cost grows with the square of the rows, so less padding is kept than for one variable.
    step = max(64, power_of_two(len(w)) // 8)
    data = read_vectors(w, noise, weights, length=-(-len(w) // step) * step)
    finite = jnp.isfinite(data.cov).all()
    return data.replace(check=data.check.require(finite, Status.BAD_NOISE, len(w)))


def as_sample(values: Array, weights: Array, noise: Normal) -> Rows:
    """A column that is already padded and at the working precision."""
    zero = values.dtype.type(0)
    return Rows(values, noise, weights, None, np.int32(len(values)), zero, zero, zero)


class _Bandwidth(Result):
    value: Array


def bandwidth_matrix(data: Vectors, cells: int | None) -> tuple[Array, Check]:
    """The kernel's covariance, from Sheather-Jones bandwidths along d² directions.

    Those of the variables give the diagonal. Those of the sum and the difference of two scaled
    variables, h₊ and h₋, give their correlation as (h₊² − h₋²) / (h₊² + h₋²), the identity by which
    Gnanadesikan and Kettenring (1972) get one from any scale. So the kernel follows the shape of
    clusters, not their arrangement. For normal data the result tends to the optimal matrix.
    """
    identity = np.eye(data.w.shape[1], dtype=data.w.dtype)
    first, second = (identity[index] for index in np.triu_indices(len(identity), 1))
    axes = _along(data, identity, cells, strict=True)
    pairs = np.concatenate([first + second, first - second])
    return _assembled(data, axes, _along(data, pairs / axes.value, cells, strict=False))


@jax.jit
def _assembled(data: Vectors, axes: _Bandwidth, pairs: _Bandwidth) -> tuple[Array, Check]:
    check = data.check.then(axes.check.first()).then(pairs.check.first())
    n, h, squares = gate(check.ok, (data.size, axes.value, pairs.value.reshape(2, -1) ** 2))
    d, entries = len(h), (squares[0] - squares[1]) / (squares[0] + squares[1])
    identity = jnp.eye(d, dtype=h.dtype)
    upper = jnp.zeros_like(identity).at[np.triu_indices(d, 1)].set(entries)
    correlation = identity + upper + upper.T
    if d > 2:
        # Correlations found pair by pair need not fit together.
        least = (1 - jnp.abs(entries).max()) / 2
        lift = jax.nn.relu(least - jnp.linalg.eigvalsh(correlation)[0])
        correlation = (correlation + lift * identity) / (1 + lift)
    # The ratio of the optimal bandwidths for normal data in d dimensions and in one.
    sd = h * (4 / ((d + 2) * n)) ** (1 / (d + 4)) / (4 / (3 * n)) ** (1 / 5)
    return correlation * (sd * sd[:, None]), check


def _along(data: Vectors, directions: Any, cells: int | None, strict: bool) -> _Bandwidth:
    """The bandwidth of each projection. Only a `strict` one must vary more than its error."""

    def one(direction: Array) -> _Bandwidth:
        sample = _projected(data, direction)
        size = first_cells(sample) if cells is None else cells
        return fit(_sheather_jones, sample, sample, strict, cells=size, kernel=Gaussian())

    if not is_known(data):
        return jax.vmap(one)(directions)
    found = []
    for direction in directions:
        try:
            found.append(one(direction))
        except ValueError as error:
            used = np.flatnonzero(concrete(direction)).tolist()
            where = f"column {used[0]}" if strict else f"columns {used} combined (collinear?)"
            raise ValueError(f"In {where} of w: {error}") from None
    return _stacked(found)


@jax.jit
def _projected(data: Vectors, direction: Array) -> Rows:
    # The error's size only tells ties from detail, so it needs no derivative.
    variance = jax.lax.stop_gradient(matmul(matmul(data.cov, direction), direction))
    noise = Normal(sd=jnp.sqrt(jnp.maximum(variance, 0)))
    return as_sample(matmul(data.w, direction), data.weights, noise)


@compiled()
def _sheather_jones(summary: Summary, sample: Rows, strict: Array) -> _Bandwidth:
    h, varies, resolved = sheather_jones(summary, sample)
    excused = ~jnp.asarray(strict) & (varies.status == Status.NOISE_TOO_LARGE)
    return _Bandwidth(varies.only_if(~excused).then(resolved), h)


@jax.jit
def _stacked(results: list[_Bandwidth]) -> _Bandwidth:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *results)
