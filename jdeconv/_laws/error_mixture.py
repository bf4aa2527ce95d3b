"""The density of an error, as a mixture of fixed normal components.

Only the weights p are fitted, by EM on a histogram. A few models, from one normal to components
as narrow as a twelfth of the bulk, are averaged by penalised likelihood. So errors that may be
normal are taken to be, and others get as much detail as the data show. Lengths are in units of the
bulk's sd. Histograms and tables are uniform in y = asinh(z / 2), which reaches far into a tail.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import fold_chunks
from jdeconv._base.containers import CHUNK
from jdeconv._base.numerics import cell_of, matmul, smoothstep
from jdeconv._base.splines import add_stencils, bspline_pieces, stencil

_REACH, _STEPS = 6.4, 150
#: The nodes of a table, in y and in z, and the length in z that each stands for.
Y = np.linspace(-_REACH, _REACH, 513)
Z, WIDTHS = 2 * np.sinh(Y), 2 * np.cosh(Y) * (Y[1] - Y[0])
#: The numbers of replicates whose mean has a table. Others are interpolated.
COUNTS = np.array([1, 2, 3, 4, 6, 10, 20, 100])
_SCALES = 2 ** np.r_[np.arange(-5, 4, 0.5), 4:8]


class Components(NamedTuple):
    """Normal densities, and the models that use them. A symmetric one stands at ± its mean."""

    symmetric: bool
    means: np.ndarray
    sds: np.ndarray
    #: Each model's first weights, which are 0 outside it, and its cost in log-likelihood.
    starts: np.ndarray
    costs: np.ndarray

    def pdf(self, z: np.ndarray) -> np.ndarray:
        """Each component's density, along a new last axis."""
        sides = (z, -z) if self.symmetric else (z,)
        heights = [np.exp(-(((x[..., None] - self.means) / self.sds) ** 2) / 2) for x in sides]
        return np.mean(heights, 0) / (self.sds * np.sqrt(2 * np.pi))

    def cf(self, t: np.ndarray) -> np.ndarray:
        """Each component's characteristic function, along a new last axis."""
        cf = np.exp(1j * t[..., None] * self.means - (t[..., None] * self.sds) ** 2 / 2)
        return cf.real if self.symmetric else cf


@functools.cache
def components(symmetric: bool) -> Components:
    """Centred components of all scales, and rows of others at finer and finer spacings in y."""
    rows = [(0.2, 12), (0.08, 11)] if symmetric else [(0.4, 15), (0.2, 20), (0.1, 25), (0.04, 30)]
    nodes = [(d, d * k) for d, most in rows for k in range(1 if symmetric else -most, most + 1)]
    spacing, y = np.array([(0, 0)] * len(_SCALES) + nodes).T
    means, centred = 2 * np.sinh(y), spacing == 0
    sds = np.r_[_SCALES, (2 * np.cosh(y) * spacing)[~centred]]
    smooth = np.where(centred, (1 + np.log2(sds) ** 2) ** -2, spacing * sds / (1 + means**2) ** 2)
    # A model costs about 1 for each free weight that the data can see, and a little more to leave
    # the normal. Differences hide much of a law's shape, so there it takes less to leave.
    models = [(centred & (sds == 1), 0.0), (centred * smooth, 4.0)]
    for finest, _ in rows:
        used = (spacing >= finest) | (centred & (symmetric | (sds >= 2 * finest)))
        models.append((used * smooth, 1 + 0.4 / finest if symmetric else 3 + 0.8 / finest))
    if symmetric:
        # From one peak, EM cannot find that three peaks in the differences come from two.
        models.append((smooth * (np.exp(-8 * (means - 1) ** 2) + 1e-3), models[-1][1]))
    starts, costs = map(np.array, zip(*models, strict=True))
    return Components(symmetric, means, sds, starts / starts.sum(1, keepdims=True), costs)


def fit_errors(z: Array, weights: Array, size: Array) -> Array:
    """p, from errors that are worth `size` independent ones."""
    family, bins = components(False), 257
    design = (_binning(bins) @ family.pdf(Z)).T.astype(z.dtype)
    return _averaged(family, histogram(z, weights, bins), size, lambda _: design)


def fit_differences(z: Array, weights: Array, size: Array) -> Array:
    """p for a symmetric error, from differences of two errors."""
    family, bins = components(True), 129
    # Rounded readings tie. A blur of half their step hides a comb that is no part of the law.
    blur = jax.lax.stop_gradient(jnp.minimum(1.8 * jnp.sum(weights * (z == 0)) / weights.sum(), 1))
    places = histogram_nodes(bins, z.dtype)[0]
    kernel = jax.nn.softmax(-0.5 * ((places[:, None] - places) / (blur + 1e-3)) ** 2, 0)
    # Only |z| matters.
    kernel = kernel[bins // 2 :] + kernel[bins // 2 :: -1]
    half = (kernel[:, bins // 2 :] + kernel[:, bins // 2 :: -1]) / 2
    once = np.where(np.arange(len(half)), 1, 0.5).astype(z.dtype)
    shares = once * matmul(kernel, histogram(z, weights, bins))
    pairs = matmul(_pairs(bins).T.astype(z.dtype), half.T * once).reshape(len(family.sds), -1)
    return _averaged(family, shares, size, lambda p: matmul(p, pairs).reshape(len(p), -1))


def laplace_weights() -> np.ndarray:
    """p for the Laplace law, which is a normal with an exponential variance."""
    p = np.zeros(len(components(True).sds))
    p[: len(_SCALES)] = math.log(2) * _SCALES**2 * np.exp(-(_SCALES**2))
    p[0] += 1 - p.sum()
    return p


def densities_of_means(p: Array) -> Array:
    """The density at `Z` of √m times the mean of m symmetric errors, for each m in `COUNTS`."""
    family, m, t = components(True), COUNTS[:, None], 0.15 * np.arange(256)
    z = Z[len(Z) // 2 :]
    cf = matmul(family.cf(t / m**0.5).astype(p.dtype), p)
    cf = jnp.stack([row ** int(count) for row, count in zip(cf, COUNTS, strict=True)])
    rule = np.where(t > 0, 1, 0.5) * np.exp(-((t / 25) ** 4)) * t[1] / math.pi
    body = matmul(cf, (rule[:, None] * np.cos(np.outer(t, z))).astype(p.dtype))
    # Far out, where inversion sees only rounding error, a large mean is owed to one large error.
    tail = matmul((m[..., None] ** 1.5 * family.pdf(z * m**0.5)).astype(p.dtype), p)
    body = jnp.maximum(body - 5e-7, jnp.minimum(tail, 5e-7))
    far = smoothstep(jnp.asarray(np.where(m == 1, 1, z / 8 - 1), p.dtype))
    half = body + far * (tail - body)
    return jnp.concatenate([half[:, :0:-1], half], 1)


def position(z: Array, nodes: int) -> tuple[Array, Array]:
    """The first of the four nodes around z, of so many over the range of y, and their weights."""
    # Several times cheaper than `arcsinh`.
    y = jnp.log(jnp.hypot(z / 2, 1) + jnp.where(z < 0, -z, z) / 2)
    place = (jnp.where(z < 0, -y, y) / _REACH + 1) * (nodes // 2) - 1
    first, u = cell_of(jnp.clip(place, 0, nodes - 3), nodes - 3)
    return first, stencil(bspline_pieces(4, u.dtype), u)


def histogram_nodes(bins: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of a `histogram` in z, and the length that each stands for."""
    y, step = np.linspace(-_REACH, _REACH, bins, retstep=True)
    return (2 * np.sinh(y)).astype(dtype), (2 * np.cosh(y) * step).astype(dtype)


def histogram(z: Array, weights: Array, bins: int) -> Array:
    """The share of the weight at each of so many nodes, among which a cubic B-spline spreads it."""

    def visit(rows: tuple[Array, Array], _: int) -> Array:
        first, shares = position(rows[0], bins)
        return add_stencils((bins,), first[:, None], shares * rows[1][:, None])

    totals = fold_chunks(visit, (z.ravel(), weights.ravel()), CHUNK)
    # Rounding can take a stencil's last weight below 0.
    return jnp.where(totals < 0, 0, totals) / totals.sum()


def _binning(bins: int) -> np.ndarray:
    """The matrix from a density at `Z` to its expected `histogram`."""
    distance = np.abs(np.arange(bins)[:, None] - np.linspace(0, bins - 1, len(Z)))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6 * WIDTHS


@functools.cache
def _pairs(bins: int) -> np.ndarray:
    """The expected histogram of |U₁ − U₂| for each pair of symmetric components."""
    one = components(True)
    sds = np.hypot.outer(one.sds, one.sds).ravel()
    both = (np.add.outer(one.means, side * one.means).ravel() for side in (1, -1))
    folded = _binning(bins)[bins // 2 :] @ sum(one._replace(means=m, sds=sds).pdf(Z) for m in both)
    folded[0] /= 2
    return folded


def _averaged(
    family: Components, shares: Array, size: Array, design: Callable[[Array], Any]
) -> Array:
    """Fit each model to a histogram whose expectation is `p @ design(p)`, and average them."""

    def one(start: Any) -> tuple[Array, Array]:
        def step(p: Array, _: None) -> tuple[Array, Array]:
            matrix = design(p)
            ratio = shares / (matmul(p, matrix) + 1e-9)
            # The factors of a weight that is 0 would multiply up to an infinite cotangent.
            factor = jnp.where(p > 1e-20, matmul(matrix, ratio), 0)
            # EM multiplies by the factor. Near 1, half as long a step again is still stable.
            p *= 2 * factor**2 / (1 + factor)
            return p / p.sum(), ratio

        p, ratios = jax.lax.scan(step, start, length=_STEPS)
        return p, jnp.sum(shares * jnp.log(ratios[-1] + 1e-9))

    fits, divergence = jax.vmap(one)(family.starts.astype(shares.dtype))
    p = matmul(jax.nn.softmax(-size * divergence - family.costs.astype(shares.dtype)), fits)
    return _with_unseen_tail(family, p, size)


def _with_unseen_tail(family: Components, p: Array, size: Array) -> Array:
    """A heavy tail goes on beyond the largest error seen, and a row out there is no outlier of X.

    The mass beyond 5 is continued as in t(3), the heaviest whole df with a variance. No component
    gains more than a fifth of one error, which the data could not have ruled out.
    """
    beyond = matmul(((np.abs(Z) > 5) * WIDTHS @ family.pdf(Z)).astype(p.dtype), p)
    wide = (family.means == 0) & (family.sds >= 4)
    tail = beyond * (80 * wide / family.sds**3).astype(p.dtype)
    p += tail / (1 + 5 * size * tail)
    return p / p.sum()
