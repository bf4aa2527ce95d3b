"""Pictures of a table of replicates, which show whether one additive error describes it."""

from statistics import NormalDist
from typing import Any

import numpy as np

from jdeconv._base.containers import column
from jdeconv._base.metadata import unit_of
from jdeconv._laws.replicates import Replicates

# More points than this hide each other, and only slow the drawing.
_MOST_POINTS = 5000


def plot_replicates(table: Any, weights: Any, axes: Any) -> Any:
    """Spread against level, the errors' shape and the occasions' means, on three `axes`."""
    from matplotlib import pyplot

    matrix = np.asarray(Replicates.of(table, weights).matrix, float)
    if weights is None:
        weights = np.ones(len(matrix))
    weights = np.asarray(column(weights, "weights", len(matrix), unit_of(weights)), float)
    kept = (weights != 0) & (np.sum(~np.isnan(matrix), 1) > 1)
    if not np.all((weights >= 0) & (weights < np.inf)) or np.isinf(matrix[kept]).any():
        raise ValueError("plot needs finite weights of 0 or more, and replicates that are finite.")
    if kept.sum() < 2:
        raise ValueError("plot needs at least two rows with two replicates and a weight above 0.")
    if axes is None:
        axes = pyplot.subplots(1, 3, figsize=(11, 3.4), layout="constrained")[1]
    if np.shape(axes) != (3,):
        raise ValueError("A table of replicates has three panels. Pass three Axes as ax, or none.")

    matrix, weights = matrix[kept], weights[kept]
    seen, level = ~np.isnan(matrix), np.nanmean(matrix, 1)
    counts, deviations = seen.sum(1), matrix - level[:, None]
    _spread(axes[0], level, np.nansum(deviations**2, 1) / (counts - 1), weights)
    errors = deviations * np.sqrt(counts / (counts - 1))[:, None]
    _shape(axes[1], errors[seen], np.broadcast_to(weights[:, None], seen.shape)[seen])
    _occasions(axes[2], matrix, weights, getattr(table, "columns", None))
    return axes


def _spread(ax: Any, level: Any, variances: Any, weights: Any) -> None:
    some = slice(None, None, -(-len(level) // _MOST_POINTS))
    ax.plot(level[some], variances[some] ** 0.5, ".", color="0.75", markersize=2, label="subjects")
    parts = np.linspace(0, 1, np.clip(len(level) // 30, 2, 10) + 1)[1:-1]
    groups = np.searchsorted(_quantiles(level, parts, weights), level)
    sums = np.array([np.bincount(groups, weights * x) for x in (1, level, variances)])
    middles, pooled = sums[1:, sums[0] > 0] / sums[0, sums[0] > 0]
    ax.plot(middles, pooled**0.5, "o-", label="pooled")
    ax.set(title="Spread against level", xlabel="subject's mean", ylabel="subject's sd")
    ax.legend(frameon=False)


def _shape(ax: Any, errors: Any, weights: Any) -> None:
    normal = np.linspace(-1, 1, 201) * -NormalDist().inv_cdf(0.5 / len(errors))
    sd = np.sqrt(np.average(errors**2, weights=weights))
    ax.plot(
        normal,
        _quantiles(errors, np.vectorize(NormalDist().cdf)(normal), weights),
        ".",
        label="deviations",
    )
    ax.plot(normal, sd * normal, ":", color="k", label="normal errors")
    ax.set(title="Shape of the errors", xlabel="normal quantile", ylabel="deviation from own mean")
    ax.legend(frameon=False)


def _occasions(ax: Any, matrix: Any, weights: Any, names: Any) -> None:
    """Means of a two-way analysis, in which a change in who was measured is no shift."""
    seen = ~np.isnan(matrix)
    shares = weights[:, None] * seen
    held = np.flatnonzero(seen.any(0))
    matrix, shares = matrix[:, held], shares[:, held] / shares.sum(0)[held]
    means = np.zeros(len(held))
    for _ in range(30):
        level = np.nanmean(matrix - means, 1)
        residuals = np.nan_to_num(matrix - means - level[:, None])
        means += np.sum(shares * residuals, 0)
    # Bars that do not overlap then mark a difference of about three standard errors.
    counts = seen.sum(1, keepdims=True)
    error = np.sqrt(np.sum((shares * residuals) ** 2 * counts / (counts - 1), 0))
    ax.errorbar(held, means + np.average(level, weights=weights), 1.96 * error, fmt="o", capsize=3)
    ax.set(title="Occasions", xlabel="column", ylabel="mean, for the same subjects")
    ax.margins(x=0.3 / len(held))
    if seen.shape[1] <= 12:
        # An Arrow table's `columns` are the values themselves.
        labelled = names is not None and all(np.ndim(name) == 0 for name in names)
        ax.set_xticks(range(seen.shape[1]), list(map(str, names)) if labelled else None)
    if np.nanmin(matrix) == 0:
        zeros = np.sum(shares * (matrix == 0), 0).mean()
        ax.set_title(f"Occasions ({zeros:.0%} zeros)")


def _quantiles(values: Any, p: Any, weights: Any) -> Any:
    return np.quantile(values, p, weights=weights, method="inverted_cdf")
