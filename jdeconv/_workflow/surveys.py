"""Reading a survey's design from its replicate weights.

    variance = Σ_r scale_r (θ_r − θ)²

With f the factor by which a replicate multiplies a row's weight, the variance of a total is right
only if Σ_r scale_r (f_r − 1)² = 1 in every row that changes at all. A jackknife, BRR or Fay's
method meets that exactly, which gives its scales. A bootstrap meets it on average, and is known
by its factors, which count draws. Anything else has to be told.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.containers import numbers
from jdeconv._base.metadata import unit_of
from jdeconv._base.tracing import is_traced
from jdeconv._workflow import ends
from jdeconv._workflow.chance import namespace
from jdeconv._workflow.resampling import Samples, require_freedom

# Published weights are rounded, so their factors are only this near to the design's.
_ROUNDING = 0.01


class Survey(NamedTuple):
    """The replicates' factors, of shape (replicates, rows), and how they make an interval."""

    factors: Any
    scales: Any
    #: Whether deviations are from the replicates' mean, as a bootstrap's are, and not from θ.
    centred: Any
    #: Which rows have a weight above 0.
    present: Any
    #: No row moves.
    weighted: bool = True

    @classmethod
    def of(cls, matrix: Any, weights: Any, scale: Any) -> Self:
        matrix = numbers(matrix, "replicate_weights", unit_of(weights))
        weights = numbers(weights, "weights", unit_of(weights)).reshape(-1, 1)
        if matrix.ndim != 2 or len(matrix) != len(weights) or matrix.shape[1] < 2:
            raise ValueError(
                f"replicate_weights must have {len(weights)} rows and a column for each of at "
                f"least 2 replicates, but has shape {matrix.shape}."
            )
        count = matrix.shape[1]
        scale = None if scale is None else numbers(scale, "replicate_scale")
        if scale is not None and scale.shape not in ((), (count,)):
            raise ValueError(
                f"replicate_scale must be one number, or one for each of the {count} replicates, "
                f"but has shape {scale.shape}."
            )
        xp: Any = jnp if is_traced(matrix, weights, scale) else np
        figures = _on_host(_read, count + 2, matrix, weights, scale)
        multipliers, centred = figures[:2]
        divisor = xp.where((weights > 0) & (multipliers == 0), weights, 1)
        factors = xp.where(weights > 0, matrix / divisor, 1).T
        scales = figures[2:] if scale is None else scale + xp.zeros(count)
        return cls(factors, scales, centred, weights[:, 0] > 0)

    @property
    def order(self) -> Any:
        """The rows, with those of one cluster together."""
        signature = (self.factors.T * np.sqrt(2 + np.arange(len(self.factors)))).sum(1)
        return signature.argsort(stable=True)

    def within(self, rows: np.ndarray) -> Self:
        """A domain, which has its own degrees of freedom."""
        return self._replace(factors=self.factors[:, rows], present=self.present[rows])

    def samples(self, seed: Any, count: int) -> Samples:
        """The sample itself, and then each replicate."""
        xp = namespace()
        factors, rows = xp.asarray(self.factors), np.arange(self.factors.shape[1])
        return Samples(len(factors) + 1, lambda k: (rows, xp.where(k == 0, 1, factors[k - 1])))

    def spread(self, values: Any, level: float, _: Any) -> ends.Spread:
        def student(factors: Any, present: Any) -> ends.Student:
            factors = np.asarray(factors, float)[:, np.asarray(present)]
            require_freedom(freedom := np.linalg.matrix_rank(factors, rtol=1e-5) - 1)
            return ends.Student.of(level, freedom, len(factors))

        figures = _on_host(student, len(ends.Student._fields), self.factors, self.present)
        # A traced design that could not be read is NaN, and must spoil the ends.
        figures = figures + 0 * self.centred
        return ends.normal(values, self.scales, self.centred, ends.Student(*figures))


def _on_host(function: Callable[..., Any], size: int, *arguments: Any) -> Any:
    """So many figures from NumPy. Of traced arguments, they are NaN in place of an error."""
    if not is_traced(arguments):
        return np.array(function(*arguments))
    shape = jax.ShapeDtypeStruct((size,), jnp.result_type(float))

    def or_nan(*values: Any) -> np.ndarray:
        try:
            return np.array(function(*values), shape.dtype)
        except ValueError:
            return np.full(size, np.nan, shape.dtype)

    given = jax.lax.stop_gradient(arguments)
    return jax.pure_callback(or_nan, shape, *given, vmap_method="sequential")


def _read(matrix: Any, weights: Any, scale: Any) -> np.ndarray:
    """Whether the replicates are multipliers, whether they are `centred`, and the scales."""
    present = np.asarray(weights)[:, 0] > 0
    matrix, weights = (np.asarray(x, float)[present] for x in (matrix, weights))
    if not present.any():
        raise ValueError("weights has no value above 0.")
    if not np.all((matrix >= 0) & (matrix < np.inf)):
        raise ValueError("replicate_weights has negative, NaN or infinite values.")
    # A row's factors average 1, which tells multipliers from whole weights.
    misfits = [np.mean((x.mean(1) - 1) ** 2) for x in (matrix / weights, matrix)]
    multipliers = misfits[1] < misfits[0]
    factors = matrix if multipliers else matrix / weights
    if abs(factors.mean() - 1) > 0.25:
        raise ValueError("replicate_weights must be on the scale of weights, or multiply them.")
    # The rows of a certainty stratum never change, and add no variance.
    changing = factors[np.abs(factors - 1).max(1) > _ROUNDING]
    if not len(changing):
        raise ValueError("replicate_weights are all equal to weights, and show no spread.")
    # A bootstrap is not balanced: a row's factors average 1 only to within their standard error.
    drift = changing.shape[1] * (changing.mean(1) - 1) ** 2 / np.mean((changing - 1) ** 2, 1)
    fixed = _fixed_scales(changing, balanced := np.median(drift) < 0.01)
    if scale is None:
        scale = _bootstrap_scale(changing) if fixed is None else fixed
    centred, scale = fixed is None and not balanced, np.asarray(scale)
    if not (np.all((scale >= 0) & (scale < np.inf)) and np.any(scale > 0)):
        raise ValueError(f"replicate_scale must be positive and finite, but got {scale}.")
    return np.r_[multipliers, centred, scale + np.zeros(matrix.shape[1])]


def _fixed_scales(factors: np.ndarray, balanced: Any) -> np.ndarray | None:
    """Those of a jackknife, BRR or Fay's method, if this is one."""
    squares = (factors - 1) ** 2
    if not balanced and np.abs(squares - 1).max() < 2 * _ROUNDING:
        # These half-samples come from a bootstrap of pairs.
        return None
    # A jackknife's replicate raises the rest of a stratum by the inverse of its scale.
    tries = np.full(factors.shape[1], 1 / squares.sum(1).mean()), 1 / factors.max(0, initial=1)
    return next((x for x in tries if np.abs(squares @ x - 1).max() < 2 * _ROUNDING), None)


def _bootstrap_scale(factors: np.ndarray) -> float:
    count = factors.shape[1]
    # Drawing n − 1 of a stratum's n clusters gives multiples of n / (n − 1) (Rao and Wu 1988).
    steps = np.where(factors > _ROUNDING, factors, np.inf).min(1, keepdims=True)
    if _are_whole(factors) and steps.min() < 1.5:
        if inflation := _inflation(np.unique(factors.round(), axis=0)):
            return inflation / (count - 1)
    elif _are_whole(factors / steps) and np.all(steps > 1):
        return 1 / (count - 1)
    raise ValueError(
        "The design cannot be read from these replicate_weights, as when they were calibrated. "
        "Give replicate_scale from the survey's documentation: scale * rscales in R's survey."
    )


def _inflation(draws: np.ndarray) -> float | None:
    """n / (n − 1), for n of n clusters drawn in a stratum, with R's harmonic mean of n."""
    basis, sizes, _ = np.linalg.svd(draws - 1, full_matrices=False)
    rank = np.count_nonzero(sizes > 1e-8 * sizes[0])
    if rank < draws.shape[1]:
        # A stratum's draws add up to n, which leaves each of its clusters a leverage of 1 − 1/n.
        shares = 1 - np.sum(basis[:, :rank] ** 2, 1)
        return 1 / (1 - shares @ shares / shares.sum()) if shares.sum() > 0.5 else None
    # With too few replicates for that, only strata too large to matter can be recognised.
    shortfall = 1 - 1 / len(draws) - np.mean((draws - 1) ** 2)
    return 1 / (1 - 1 / len(draws)) if abs(shortfall) < 3 * np.sqrt(3 / draws.size) else None


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.abs(values - values.round()).max() < _ROUNDING)
