"""The likelihood estimator of a density: an average over models of f, weighted by their evidence.

    f̂ = Σ p_k f̂_k,    p_k ∝ prior_k √evidence_k,    W ~ f ∗ f_U

The first model makes log f a cubic spline, whose third derivative is penalised more in some places
than in others. It can take any shape, and wins as the data grow. The other four are pairs of
normals, which keep the variance down where the data cannot tell more. The square root spreads the
weight wider than Bayes's rule would, which pays because no model is exactly true.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import numbers, points
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check, Result, Status, is_traced
from jdeconv._fits.density import Points
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.bins import STRAYS, Bins, resolved, unexplained
from jdeconv._likelihood.counts import Counts
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.mesh import Mesh, straightened
from jdeconv._likelihood.models import Model, fit_pair, fit_spline
from jdeconv._likelihood.refinement import checked_mesh, judged, refined, separated
from jdeconv._likelihood.rounding import unrounded
from jdeconv._rows.rows import Rows
from jdeconv._summary.axis import Axis
from jdeconv._summary.plan import data_of, fit
from jdeconv._summary.summary import Summary

# For each pair, the prior means and then sds of: the log of its sd over the spread of W, the log
# odds of its first normal, the distance between the two in their sds, and the log ratio of those.
_PAIRS = (
    ((-0.15, 0.0, 0.0, 0.0), (1.0, 0.01, 0.01, 0.01)),  # one normal
    ((-0.15, 0.0, 3.4, 0.0), (1.0, 0.7, 1.2, 0.33)),  # two modes
    ((-0.15, 0.0, 0.0, 1.2), (1.0, 0.8, 0.4, 0.5)),  # two widths
    ((-1.4, 2.8, 0.0, 3.0), (0.3, 0.6, 1.5, 0.6)),  # a spike and a slab, under much noise
)
_LOG_PRIORS = (0.0, -2.1, -2.4, -3.7, -1.5)

#: The summary needs this many times the cells that a kernel estimator does.
DETAIL = 4

Bounds = tuple[Points | None, ...]


def average(masses: Array, log_evidences: Array) -> tuple[Array, Array]:
    """The average of the models' masses, and the weights p."""
    weights = jax.nn.softmax(log_evidences / 2 + np.array(_LOG_PRIORS, masses.dtype))
    return matmul(weights, masses), weights


def density(
    w: Any,
    noise: Noise | None = None,
    *,
    support: tuple[Any, Any] | None = None,
    weights: Any = None,
    cells: int | None = None,
    mesh: int | None = None,
) -> LikelihoodDensity:
    """Estimate the density of X from W = X + U, as accurately as this package can.

    The smoothing is chosen from the data, and varies with x. The fit also gives each row's
    `posterior` and `log_likelihood`. One pass over the rows is the only cost that grows with their
    number.

    Args:
        w: The measurements, or a summary of them.
        noise: The law of U. A summary knows its own.
        support: Bounds (low, high) on X, which W may exceed. Either may be None or infinite.
        weights: Sampling weights. A row of weight 0 is absent.
        cells: The size of the summary's grid under `jit` or `vmap`, where it cannot follow the
            data. It should exceed 50 times the range of w over the width of its densest part.
        mesh: 128 or 512 nodes for X. A plain call takes what the data need.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = rng.exponential(size=5000) + rng.normal(scale=0.5, size=5000)
    >>> fit = jd.density(w, jd.noise.Normal(sd=0.5), support=(0, None))
    >>> print(f"{fit.cdf(0.0):.1f} {fit.quantile(0.5):.1f}")
    0.0 0.7
    """
    data = data_of(w, noise, weights)
    data = unrounded(data) if isinstance(data, Rows) else data
    estimate = functools.partial(_density, checked_mesh(mesh), isinstance(data, Rows))
    return fit(estimate, data, _bounds(support, data.dtype), cells=cells, detail=DETAIL)


def _density(mesh: int | None, rows: bool, summary: Summary, bounds: Bounds) -> LikelihoodDensity:
    def attempt(cells: int) -> tuple[Result, Any]:
        nodes, bins, check = binned(summary, bounds, cells)
        return (Result(check), False) if check.ends_the_call else fitted(nodes, bins, check, bounds)

    return refined(attempt, mesh, rows and not summary.grid.resolution.is_finest)


@compiled("cells")
def binned(summary: Summary, bounds: Bounds, cells: int) -> tuple[Mesh, Bins, Check]:
    """All that depends on the summary's shape, so that `fitted` compiles only once."""
    (low, high), limits = _support(straightened(summary)[0], bounds)
    check = summary.check
    if bounded := any(bound is not None for bound in bounds):
        sound = (low < high) & (unexplained(summary, limits) < 1.5 + summary.effective_size / 50)
        check = check.require(sound, Status.BAD_SUPPORT, low, high)
    mesh = Mesh.over(summary, limits if bounded else None, cells)
    bins = Bins.of(summary, mesh)
    return mesh, bins, separated(summary, mesh, bins, resolved(summary, mesh, check))


@compiled()
def fitted(mesh: Mesh, bins: Bins, check: Check, bounds: Bounds) -> tuple[LikelihoodDensity, Array]:
    """The estimate from binned rows, and whether a finer mesh might do better."""
    masses, log_evidences, freedoms, converged = fit_models(mesh, bins)
    # Rows that a model does not explain, such as a lone outlier, keep their mass where they are.
    expected = matmul(bins.kernel, masses.T) + bins.strays[..., None]
    strays = jnp.sum((bins.counts * bins.strays)[..., None] / expected, 0).T
    strays = strays[:, mesh.margin : mesh.bins - mesh.margin] + STRAYS
    masses, weights = average(masses + strays / bins.counts.sum(), log_evidences)

    support, limits = _support(mesh.axis, bounds)
    # A pair's search may fail where the pair is hopeless, and has no weight.
    sound = (converged[0] > 0) & (matmul(weights, 1 - converged) < 1e-4)
    check, joint = check.require(sound, Status.NOT_CONVERGED), bins.kernel.sum(0) * masses
    check, stiff = judged(check, bins.counts.sum(0) - joint.sum(1), joint)
    pieces = Pieces.through(mesh.nodes, jnp.log(masses / mesh.widths), *limits)
    bounded = bounds[0] is not None, bounds[1] is not None
    weights, freedom = check.mask(weights), check.mask(matmul(weights, freedoms))
    found = LikelihoodDensity(check, mesh.axis, pieces, support, weights, freedom, bounded)
    return found, stiff | (freedom > mesh.cells / 4)


def fit_models(mesh: Mesh, bins: Bins) -> Model:
    """The spline and then each pair, along a first axis."""
    kernel = bins.kernel.reshape(-1, len(mesh.nodes))
    counts = functools.partial(
        Counts, bins.counts.reshape(-1, 1), kernel, bins.strays.reshape(-1, 1)
    )
    spline = fit_spline(counts, mesh)
    pairs = jax.lax.map(functools.partial(fit_pair, counts, mesh), np.array(_PAIRS, kernel.dtype))
    return jax.tree.map(lambda one, rest: jnp.concatenate([one[None], rest]), spline, pairs)


def _support(axis: Axis, bounds: Bounds) -> tuple[Array, Array]:
    """The bounds in the data's units, and on the axis, where infinity is only very far."""
    dtype = axis.step.dtype
    given = [
        (jnp.asarray(side * np.inf, dtype), None) if bound is None else bound
        for side, bound in zip((-1, 1), bounds, strict=True)
    ]

    def place(value: Array, lost: Array | None) -> Array:
        z = axis.locate((jnp.where(jnp.isfinite(value), value, 0), lost))[0]
        return jnp.clip(jnp.where(jnp.isfinite(value), z, value.astype(dtype)), -1e15, 1e15)

    values = jnp.stack([value.astype(dtype) for value, _ in given])
    return values, jnp.stack([place(*bound) for bound in given])


def _bounds(support: Any, dtype: np.dtype) -> Bounds:
    """The two bounds, with None for one that is known to be absent."""
    if support is None:
        return None, None
    if isinstance(support, str) or not hasattr(support, "__len__") or len(support) != 2:
        raise TypeError(f"support must be a pair such as (0, 1) or (0, None), but got {support!r}.")

    def one(bound: Any, absent: float) -> Points | None:
        bound = numbers(absent if bound is None else bound, "support")
        if bound.ndim:
            raise ValueError(f"A bound of support must be one number, but has shape {bound.shape}.")
        return None if not is_traced(bound) and bound == absent else points(bound, dtype)

    return one(support[0], -np.inf), one(support[1], np.inf)
