"""Estimating an error law from replicates, or from a sample of pure errors."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import column, numbers, padded_size, working_dtype
from jdeconv._base.numerics import cell_of, matmul, smoothstep
from jdeconv._base.splines import add_stencils, bspline_pieces, bspline_transform, stencil
from jdeconv._base.status import Check, Status, is_traced
from jdeconv._laws.estimated import KNOTS, Averaged, Estimated, EstimatedNormal, log_tail
from jdeconv._laws.noise import Noise

# Standardised errors are binned over ±_REACH.
_REACH, _BINS = 24.0, 2048
_FEWEST = {"empirical": 20, "normal": 3, "laplace": 3}


def from_replicates(
    matrix: Any, *, family: str = "empirical", weights: Any = None
) -> tuple[Any, Noise]:
    """Row means of repeated measurements, and the law of each mean's error.

    Differences within a row estimate |φ_U|² (Delaigle, Hall and Meister 2008). A row with one
    measurement is kept, with a larger error. A row with none gets an infinite sd, and is ignored.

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
    matrix = numbers(matrix, "matrix")
    if matrix.ndim != 2 or matrix.shape[1] < 2:
        raise ValueError(
            f"matrix must have at least two replicates as columns, but has shape {matrix.shape}."
        )
    traced, dtype = is_traced(matrix, weights), working_dtype(matrix)
    xp: Any = jnp if traced else np
    matrix = xp.asarray(matrix)
    seen = ~xp.isnan(matrix)
    counts = seen.sum(1)
    with np.errstate(invalid="ignore"):
        w = xp.where(seen, matrix, 0).sum(1) / xp.maximum(counts, 1).astype(dtype)
        deviations = (matrix - w[:, None]).astype(dtype)
    law = _pooled(*_padded((deviations, seen), weights), family=family)
    if not traced:
        law.check.raise_if_failed()
    sd = law.sd if traced else np.asarray(law.sd)
    if not traced and counts.min() == counts.max():
        return w, law.replace(sd=sd / dtype.type(np.sqrt(counts[0])))
    sd = xp.where(counts > 0, sd / xp.sqrt(xp.maximum(counts, 1).astype(dtype)), np.inf)
    return xp.where(counts > 0, w, np.nan), law.replace(sd=sd)


def from_sample(u: Any, *, weights: Any = None) -> Noise:
    """The law estimated from a sample of pure errors, which may be biased and skewed.

    >>> import numpy as np, jdeconv as jd
    >>> noise = jd.noise.from_sample(np.random.default_rng(0).exponential(2.0, size=20_000))
    >>> print(f"{noise.mean:.1f} {noise.sd:.1f}")
    2.0 2.0
    """
    u = column(u, "u")
    law = _sampled(*_padded((u.astype(working_dtype(u)),), weights))
    law.check.raise_if_failed(u, weights)
    return law


def _padded(arrays: tuple[Any, ...], weights: Any) -> list[Any]:
    """The arrays and their weights, with absent rows added so that few lengths are compiled."""
    rows = len(arrays[0])
    weights = np.ones(rows) if weights is None else column(weights, "weights", rows)
    if is_traced(arrays, weights):
        return [*arrays, weights.astype(arrays[0].dtype)]
    extra, arrays = padded_size(rows) - rows, (*arrays, weights.astype(arrays[0].dtype))
    return [np.pad(a, [(0, extra)] + [(0, 0)] * (a.ndim - 1)) for a in arrays]


def _checked(bad: Array, weights: Array, size: Array, fewest: int) -> Check:
    invalid = jnp.sum(~((weights >= 0) & (weights < jnp.inf)))
    check = Check.passed().require(invalid == 0, Status.BAD_WEIGHTS, invalid)
    check = check.require(bad == 0, Status.W_NOT_FINITE, bad)
    return check.require(size >= fewest - 0.01, Status.TOO_FEW_REPLICATES, size, fewest)


def _effective(weights: Array, counts: Any) -> Array:
    return jnp.nan_to_num(jnp.sum(weights * counts) ** 2 / jnp.sum(weights**2 * counts))


def _standardised(deviations: Array, weights: Array, freedom: Array) -> tuple[Array, Array]:
    """The deviations over their sd, and that sd."""
    unit = jax.lax.stop_gradient(jnp.abs(deviations).max())
    z = deviations / jnp.where(unit > 0, unit, 1)
    sd = jnp.sqrt(jnp.where(unit > 0, jnp.sum(weights * z**2) / freedom, 1))
    return z / sd, sd * unit


@compiled("family")
def _pooled(deviations: Array, seen: Array, weights: Array, *, family: str) -> Any:
    """The law of one replicate."""
    seen &= (weights != 0)[:, None]
    deviations, counts = jnp.where(seen, deviations, 0), seen.sum(1, dtype=weights.dtype)
    v, freedom = weights / weights.max(), jnp.maximum(counts - 1, 0)
    size = _effective(v, freedom)
    check = _checked(jnp.sum(~jnp.isfinite(deviations).all(1)), weights, size, _FEWEST[family])
    z, sd = _standardised(deviations, v[:, None], jnp.sum(v * freedom))
    if family == "normal":
        return EstimatedNormal(1.0, check, sd).replace(sd=sd)
    zero = jnp.zeros_like(sd)
    kappa, residual = zero + 1, jnp.zeros(len(KNOTS), sd.dtype)
    if family == "empirical":
        # Each row's pairs share its degrees of freedom.
        share = (v / jnp.maximum(counts, 1) / jnp.sum(v * freedom))[:, None]

        def pairs(total: Array, lag: Array) -> tuple[Array, None]:
            both = seen & jnp.roll(seen, lag, 1)
            return total + _binned(z - jnp.roll(z, lag, 1), share * both), None

        lags = jnp.arange(1, z.shape[1])
        histogram = jax.lax.scan(pairs, jnp.zeros(_BINS, z.dtype), lags)[0]
        power = _transform(histogram).real
        kappa = _kappa(2 * _excess_kurtosis(histogram))
        log_cf = jnp.log(jnp.maximum(power, 1e-9)) / 2
        residual = _residual(jnp.diff(log_cf), power * jnp.sqrt(2 * size), kappa)
    return Averaged(1.0, kappa, residual, zero, check, sd).replace(sd=sd)


@compiled()
def _sampled(u: Array, weights: Array) -> Estimated:
    u, v = jnp.where(weights != 0, u, 0), weights / weights.max()
    size, v = _effective(v, 1), v / v.sum()
    check = _checked(jnp.sum(~jnp.isfinite(u)), weights, size, _FEWEST["empirical"])
    mean = jnp.sum(v * u)
    z, sd = _standardised(jnp.where(weights != 0, u - mean, 0), v, 1 - 1 / size)
    histogram = _binned(z, v)
    cf, kappa = _transform(histogram), _kappa(_excess_kurtosis(histogram))
    residual = _residual(jnp.log(cf[1:] / cf[:-1]), jnp.abs(cf) * jnp.sqrt(size), kappa)
    # A constant error is a bias. A tiny sd lets the law carry it.
    sd = jnp.maximum(sd, 1e-6 * jnp.abs(mean))
    return Estimated(1.0, kappa, residual, mean / jnp.where(sd > 0, sd, 1), check).replace(sd=sd)


def _binned(z: Array, weights: Array) -> Array:
    position = jnp.clip(z.ravel() * (_BINS / (2 * _REACH)) + (_BINS // 2 - 1), 0, _BINS - 3)
    index, u = cell_of(position, _BINS - 3)
    blocks = stencil(bspline_pieces(4, u.dtype), u) * weights.ravel()[:, None]
    return add_stencils((_BINS,), index[:, None], blocks)


def _centres(dtype: Any) -> np.ndarray:
    return np.linspace(-_REACH, _REACH, _BINS, endpoint=False, dtype=dtype)


def _transform(histogram: Array) -> Array:
    dtype = histogram.dtype
    angles, histogram = np.outer(KNOTS, _centres(float)), histogram / histogram.sum()
    cos, sin = (matmul(wave(angles).astype(dtype), histogram) for wave in (np.cos, np.sin))
    spread = bspline_transform(jnp.asarray(KNOTS * 2 * _REACH / _BINS, dtype), 4)
    return jax.lax.complex(cos, sin) / spread


def _excess_kurtosis(histogram: Array) -> Array:
    z = _centres(histogram.dtype)
    return jnp.sum(histogram * z**4) * histogram.sum() / jnp.sum(histogram * z**2) ** 2 - 3


def _kappa(excess_kurtosis: Array) -> Array:
    """The tail with this kurtosis, kept smoothly between nearly normal and Laplace."""
    kappa = excess_kurtosis / 3
    return 0.05 + 0.95 * (jax.nn.softplus(10 * kappa) - jax.nn.softplus(10 * (kappa - 1))) / 10


def _residual(steps: Array, signal_to_noise: Array, kappa: Array) -> Array:
    """Add up the steps of the empirical log φ, less the tail's, for as long as they are signal."""
    trust = jax.lax.cummin(smoothstep((signal_to_noise[1:] - 2.5) / 5))
    departure = jnp.where(trust > 0, steps, 0) - jnp.diff(
        log_tail(KNOTS.astype(kappa.dtype), kappa)
    )
    return jnp.cumsum(jnp.pad(trust * departure, (1, 0)))
