"""Estimating an error law from replicates, or from a sample of pure errors."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import column, padded_size, working_dtype
from jdeconv._base.metadata import labelled, require_one_index, unit_of
from jdeconv._base.status import Check, Status
from jdeconv._base.tracing import is_traced
from jdeconv._laws.error_mixture import fit_differences, fit_errors, laplace_weights
from jdeconv._laws.estimated import Averaged, Estimated, EstimatedNormal
from jdeconv._laws.noise import Noise
from jdeconv._laws.replicates import Replicates, centred, occasion_shifts, require_additive

# A replicate is compared with at most so many others. More would add almost nothing.
_PARTNERS = 6
# An error counts as at most this many times the sd of the bulk.
_WILD = 200
_FEWEST = {"empirical": 20, "normal": 3, "laplace": 3}


def from_replicates(
    matrix: Any, *, family: str = "empirical", weights: Any = None
) -> tuple[Any, Noise]:
    """Row means of repeated measurements, and the law of each mean's error.

    The law is fitted to differences within rows (Delaigle, Hall and Meister 2008). A row with one
    measurement is kept, with a larger error. A row with none gets an infinite sd, and is ignored.
    A clear shift between columns is taken out, and does not count as error. A table with many
    zeros, or with errors that grow severalfold with the level, is refused: see `long_run_mean`.

    Args:
        matrix: One row a subject and one column a replicate, with NaN for a gap.
        family: "empirical" assumes only that the errors are symmetric. "normal" and "laplace"
            estimate just their sd.
        weights: Sampling weights. Pass them to the estimator as well.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> matrix = rng.normal(size=(2000, 1)) + rng.laplace(scale=0.5**0.5, size=(2000, 4))
    >>> w, noise = jd.noise.from_replicates(matrix)
    >>> print(w.shape, f"{noise.sd:.1f}")
    (2000,) 0.5
    """
    if family not in _FEWEST:
        raise ValueError(f"family must be one of {list(_FEWEST)}, but got {family!r}.")
    matrix, index, unit = Replicates.of(matrix, weights)
    traced, dtype = is_traced(matrix, weights), working_dtype(matrix)
    xp: Any = jnp if traced else np
    matrix = xp.asarray(matrix)
    seen = ~xp.isnan(matrix)
    counts = seen.sum(1)
    with np.errstate(invalid="ignore"):
        w = xp.where(seen, matrix, 0).sum(1) / xp.maximum(counts, 1).astype(dtype)
        deviations = (matrix - w[:, None]).astype(dtype)
        # The order of the means must outlast rounding, though they may share a large offset.
        level = w if traced else (w - w[np.argmax(counts * np.isfinite(w))]).astype(dtype)
    columns = deviations, seen, xp.abs(matrix).astype(dtype), level
    law, shifts = _pooled(*_padded(columns, weights), family=family)
    law.check.raise_if_failed(matrix, weights)
    law, shifts = law.replace(_unit=unit), xp.asarray(shifts)
    w = w - xp.where(seen, shifts, 0).sum(1) / xp.maximum(counts, 1).astype(dtype)
    sd = xp.asarray(law.sd)
    if not traced and counts.min() == counts.max():
        return labelled(w, index, unit), law.replace(sd=sd / dtype.type(np.sqrt(counts[0])))
    sd = xp.where(counts > 0, sd / xp.sqrt(xp.maximum(counts, 1).astype(dtype)), np.inf)
    return labelled(xp.where(counts > 0, w, np.nan), index, unit), law.replace(sd=sd)


def from_sample(u: Any, *, weights: Any = None) -> Noise:
    """The law estimated from a sample of pure errors, which may be biased and skewed.

    >>> import numpy as np, jdeconv as jd
    >>> noise = jd.noise.from_sample(np.random.default_rng(0).exponential(2.0, size=20_000))
    >>> print(f"{noise.mean:.1f} {noise.sd:.1f}")
    2.0 2.0
    """
    require_one_index({"u": u, "weights": weights})
    u = column(u, "u", unit=(unit := unit_of(u)))
    law = _sampled(*_padded((u.astype(working_dtype(u)),), weights))
    law.check.raise_if_failed(u, weights)
    return law.replace(_unit=unit)


def _padded(arrays: tuple[Any, ...], weights: Any) -> list[Any]:
    """The arrays and their weights, with absent rows added so that few lengths are compiled."""
    rows = len(arrays[0])
    weights = (
        np.ones(rows) if weights is None else column(weights, "weights", rows, unit_of(weights))
    )
    if is_traced(arrays, weights):
        return [*arrays, weights.astype(arrays[0].dtype)]
    extra, arrays = padded_size(rows) - rows, (*arrays, weights.astype(arrays[0].dtype))
    return [np.pad(a, [(0, extra)] + [(0, 0)] * (a.ndim - 1)) for a in arrays]


def _checked(bad: Array, fault: Status, weights: Array, size: Array, fewest: int) -> Check:
    invalid = jnp.sum(~((weights >= 0) & (weights < jnp.inf)))
    check = Check.passed().require(invalid == 0, Status.BAD_WEIGHTS, invalid)
    check = check.require(bad == 0, fault, bad)
    return check.require(size >= fewest - 0.01, Status.TOO_FEW_REPLICATES, size, fewest)


def _effective(weights: Array, counts: Any) -> Array:
    return jnp.nan_to_num(jnp.sum(weights * counts) ** 2 / jnp.sum(weights**2 * counts))


def _standardised(deviations: Array, weights: Array, freedom: Array) -> tuple[Array, Array]:
    """The deviations over their sd, and that sd."""
    unit = jax.lax.stop_gradient(jnp.abs(deviations).max())
    z = deviations / jnp.where(unit > 0, unit, 1)
    sd = jnp.sqrt(jnp.where(unit > 0, jnp.sum(weights * z**2) / freedom, 1))
    return z / sd, sd * unit


def _bulk(z: Array, weights: Array, about_zero: bool) -> tuple[Array, Array]:
    """The mean and sd of standardised errors, 0 and 1, unless a heavy tail drags those away."""
    # XLA reduces a flat array many times faster than one of shape (n, 1).
    z, weights = z.ravel(), weights.ravel() / weights.sum()

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centre, scale = state
        squares = ((z - centre) / scale) ** 2
        shares = weights / (9 + squares)
        centre = centre if about_zero else jnp.sum(shares * z) / shares.sum()
        # For normal errors this settles at 1.15, so that chance seldom takes it below 1.
        return centre, jnp.maximum(scale * jnp.sqrt(jnp.sum(shares * squares) / 0.0684), 1e-6)

    zero = jnp.zeros((), z.dtype)
    centre, scale = jax.lax.fori_loop(0, 24, step, (zero, zero + 1))
    unit = jnp.minimum(scale, 1)
    return centre * (1 - unit**2), unit


@compiled("family")
def _pooled(
    deviations: Array, seen: Array, sizes: Array, level: Array, weights: Array, *, family: str
) -> tuple[Any, Array]:
    """The law of one replicate, and the shift of each column."""
    seen &= (weights != 0)[:, None]
    deviations, counts = jnp.where(seen, deviations, 0), seen.sum(1, dtype=weights.dtype)
    v, freedom = weights / weights.max(), jnp.maximum(counts - 1, 0)
    size = _effective(v, freedom)
    infinite = jnp.sum(seen & jnp.isinf(sizes))
    check = _checked(infinite, Status.REPLICATES_NOT_FINITE, weights, size, _FEWEST[family])
    z, sd = _standardised(deviations, v[:, None], jnp.sum(v * freedom))
    shifts, taken = occasion_shifts(z, seen, v, size)
    shifts, left = sd * shifts, jnp.sum(v * freedom) * (1 - taken / size)
    z, sd = _standardised(deviations - centred(shifts, seen), v[:, None], left)
    check = require_additive(check, sizes, level, z, seen, v)
    return _law(check, z, sd, seen, v * freedom, size, family), shifts


def _law(
    check: Check, z: Array, sd: Array, seen: Array, freedom: Array, size: Array, family: str
) -> Noise:
    """The law of this sd, given the standardised deviations and the rows' degrees of freedom."""
    if family == "normal":
        return EstimatedNormal(1.0, check, sd).replace(sd=sd)
    zero = jnp.zeros_like(sd)
    fields = {"check": check, "bias": zero, "centre": zero, "single_sd": sd}
    if family == "laplace":
        law = Averaged.of(jnp.asarray(laplace_weights(), sd.dtype), zero, unit=zero + 1, **fields)
        return law.replace(sd=sd, kappa=zero + 1)
    differences, both = _differences(z, seen)
    # Each row's pairs share its degrees of freedom.
    shares = both * (freedom / jnp.maximum(both.sum(1), 1))[:, None]
    unit = _bulk(differences / 2**0.5, shares, about_zero=True)[1]
    p = fit_differences(differences / unit, shares, size)
    return Averaged.of(p, size, unit=unit, **fields).replace(sd=sd)


def _differences(z: Array, seen: Array) -> tuple[Array, Any]:
    """Each replicate less the next few of its row, and which of those pairs exist."""
    columns = z.shape[1]
    if columns <= _PARTNERS + 1:
        i, j = np.triu_indices(columns, 1)
        return z[:, i] - z[:, j], seen[:, i] & seen[:, j]
    # With its gaps closed up, each row is a ring.
    places = jnp.where(seen, jnp.cumsum(seen, 1) - 1, columns)
    z = jnp.zeros_like(z).at[np.arange(len(z))[:, None], places].set(z, mode="drop")
    i, lag = np.divmod(np.arange(columns * _PARTNERS // 2), _PARTNERS // 2)
    counts = seen.sum(1, keepdims=True)
    partners = jnp.take_along_axis(z, (i + lag + 1) % jnp.maximum(counts, 1), 1)
    return z[:, i] - partners, (i < counts) & (lag + 1 < counts)


@compiled()
def _sampled(u: Array, weights: Array) -> Estimated:
    u, v = jnp.where(weights != 0, u, 0), weights / weights.max()
    size, v = _effective(v, 1), v / v.sum()
    check = _checked(
        jnp.sum(~jnp.isfinite(u)), Status.W_NOT_FINITE, weights, size, _FEWEST["empirical"]
    )

    def moments(u: Array) -> tuple[Array, Array, Array]:
        mean = jnp.sum(v * u)
        return mean, *_standardised(jnp.where(weights != 0, u - mean, 0), v, 1 - 1 / size)

    mean, z, sd = moments(u)
    centre, unit = _bulk(z, v, about_zero=False)
    z = jnp.clip((z - centre) / unit, -_WILD, _WILD)
    p = fit_errors(z, v, size)
    # One wild value would otherwise decide the mean and sd, by which a fit places its grid.
    shift, _, ratio = moments(z)
    mean, sd = mean + sd * (centre + unit * shift), sd * unit * ratio
    unit = 1 / jnp.where(ratio > 0, ratio, 1)
    centre = -shift * unit
    # A constant error is a bias. A tiny sd lets the law carry it.
    sd = jnp.maximum(sd, 1e-6 * jnp.abs(mean))
    bias = mean / jnp.where(sd > 0, sd, 1)
    law = Estimated.of(p, size, check=check, bias=bias, centre=bias + centre, unit=unit)
    return law.replace(sd=sd)
