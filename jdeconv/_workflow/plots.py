"""Pictures of fits and criteria. They need matplotlib."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.containers import numbers, require_unit
from jdeconv._base.metadata import unit_of
from jdeconv._base.status import FailedError
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Density
from jdeconv._fits.normal_mixture import Mixture
from jdeconv._fourier.kde import kde
from jdeconv._laws.families import Exact
from jdeconv._laws.kernels import Gaussian
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.coefficients.columns import with_errors
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._likelihood.posteriors.posterior import Posterior
from jdeconv._optim.criterion import Criterion
from jdeconv._optim.tune import Tuned, tune
from jdeconv._rows.rows import Chunk, aligned
from jdeconv._workflow.error_bars import draw_coefficients
from jdeconv._workflow.frozen import thawed
from jdeconv._workflow.intervals import Interval
from jdeconv._workflow.pairs import draw_pairs
from jdeconv._workflow.plot_shrinkage import shrinkage
from jdeconv._workflow.replicate_plots import plot_replicates
from jdeconv._workflow.scales import BackTransformed

_POINTS = 300


def plot(
    fit: Any,
    *,
    w: Any = None,
    y: Any = None,
    noise: Observation | None = None,
    y_noise: Observation | None = None,
    weights: Any = None,
    x: Any = None,
    ax: Any = None,
) -> Any:
    """Draw any fit, the shrinkage of posteriors, a band, a criterion, or a result of `tune`.

    Args:
        fit: What to draw. A table of replicates gets three panels, and `ax` is then three `Axes`.
        w: The measurements, to show beside the fit, on its scale. A density also gets the
            estimate that ignores the error.
        y: The responses, to show beside a curve.
        noise: With `w`, adds a check of the error model: the density blurred by this error, which
            should follow the histogram. There is none for a censored, truncated or back-transformed
            fit. If the law is not additive, as for counts, `w` is not drawn at all.
        y_noise: The errors of `y`. A fit from `glm` shows them, and those of `w`, as bars.
        weights: The sampling weights of `w`.
        x: The points at which to draw a density or a curve. By default they span the fit. A band
            needs those at which its statistic was evaluated.
        ax: The matplotlib `Axes` to draw on, which is returned. By default, the current one.
    """
    from matplotlib import pyplot

    fit = thawed(fit)
    if isinstance(fit, list) or len(getattr(fit, "shape", ())) == 2:
        return plot_replicates(fit, weights, ax)
    if not isinstance(fit, Density | Posterior | Curve | Mixture | Interval | Criterion | Tuned):
        raise TypeError(f"plot takes a fit, a band, a criterion or tune's result, not {fit!r}.")
    if np.ndim(fit.ok) or not fit.ok:
        raise ValueError(f"plot takes one fit that succeeded, but got {fit!r}.")
    unit = unit_of(x) if isinstance(fit, Interval) else fit.check.unit
    x, rows = None if x is None else np.asarray(numbers(x, "x", unit)), None
    if isinstance(fit, Density | Curve) and w is not None:
        y, errors = (y, None) if y_noise is None else with_errors(y, y_noise)
        rows = _drawable(w, y, noise, weights, unit, errors)
    ax = pyplot.gca() if ax is None else ax
    if isinstance(fit, Density):
        _density(ax, fit, x, rows, isinstance(noise, Noise) and type(fit) is not BackTransformed)
    elif isinstance(fit, Posterior):
        shrinkage(ax, fit)
    elif isinstance(fit, Coefficients):
        draw_coefficients(ax, fit, x, rows)
    elif isinstance(fit, Curve):
        _curve(ax, fit, x, rows)
    elif isinstance(fit, Interval):
        _band(ax, fit, x)
    elif isinstance(fit, Mixture):
        draw_pairs(ax, fit, w, noise, weights)
    else:
        _search(ax, fit if isinstance(fit, Tuned) else tune(fit))
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False)
    return ax


def _span(values: Any) -> np.ndarray:
    low, high = np.nanquantile(np.asarray(values, float), [0.002, 0.998])
    return np.linspace(low - 0.08 * (high - low), high + 0.08 * (high - low), _POINTS)


def _drawable(w: Any, y: Any, noise: Any, weights: Any, unit: str | None, errors: Any) -> Any:
    """The rows that count, if they are on the scale of X."""
    given, noise, found = aligned(w, Exact() if noise is None else noise, y=y, weights=weights)
    require_unit(found, "w", unit or found)
    rows = Chunk(given["w"], noise, given.get("weights", np.ones(len(w))), given.get("y"))
    rows = rows.replace(others=errors)
    kept = np.asarray(rows.present & np.isfinite(rows.w))
    if not kept.any() or not np.all(rows.weights >= 0):
        raise ValueError("plot needs weights of 0 or more, and a finite w with a weight above 0.")
    return rows.map_columns(lambda x: np.asarray(x, float)[kept]) if noise.additive else None  # type: ignore[arg-type,return-value]


def _density(ax: Any, fit: Density, x: Any, rows: Any, blur: bool) -> None:
    draws = fit.quantile((np.arange(2000) + 0.5) / 2000)
    x = _span(draws if rows is None else rows.w) if x is None else x
    ax.plot(x, fit.pdf(x), linewidth=2, zorder=3, label="estimate of X")
    ax.set(xlabel="x", ylabel="density")
    source: Any = getattr(fit, "source", fit)
    if getattr(source, "point", None):
        at = source.point.value if source is fit else fit.inverse(source.point.value)  # type: ignore[attr-defined]
        ax.axvline(at, linewidth=3, alpha=0.6, label=f"point mass of {source.null_share:.0%}")
    if rows is None:
        return
    w, shares = rows.w, rows.weights / rows.weights.sum()
    bins = int(np.clip(2 * len(w) ** (1 / 3), 10, 80))
    masses, edges = np.histogram(w, bins, (x.min(), x.max()), weights=shares)
    ax.stairs(masses / np.diff(edges), edges, fill=True, color="0.88", label="data")
    try:
        naive = kde(w, Exact(), weights=shares)
    except FailedError:
        # Ties defeat the selector.
        naive = kde(w, Exact(), weights=shares, kernel=Gaussian(), bandwidth=np.ptp(x) / bins / 2)
    ax.plot(x, naive.pdf(x), "--", label="ignoring the error")
    if blur:
        # A mean over 32 of the rows' laws, of distribution functions so that sd may be 0.
        order = np.argsort(np.broadcast_to(rows.noise.sd, w.shape))
        picked = order[np.searchsorted(np.cumsum(shares[order]), (np.arange(32) + 0.5) / 32)]

        def below(row: Any) -> Any:
            law = rows.noise.map_columns(lambda values: jnp.asarray(values)[row])
            return law.cdf(x[:, None] - draws).mean(1)

        blurred = np.gradient(jax.lax.map(below, picked).mean(0), x)
        ax.plot(x, blurred, ":", color="k", label="estimate plus error")


def _curve(ax: Any, fit: Any, x: Any, rows: Any) -> None:
    if x is None:
        if rows is not None:
            low, high = np.quantile(rows.w, [0.005, 0.995])
        elif hasattr(fit, "density"):
            low, high = fit.density.quantile([0.001, 0.999])
        else:
            low, high = fit.axis.value(fit.axis.starts[0] * np.array([1, -1]))
        x = np.linspace(low, high, _POINTS)
    if rows is not None and rows.y is not None:
        ax.plot(rows.w, rows.y, ".", color="0.75", markersize=3, label="data")
    ax.plot(x, fit.predict(x), linewidth=2, label="estimate of E(Y | X)")
    ax.set(xlabel="x", ylabel="y")


def _band(ax: Any, band: Interval, x: Any) -> None:
    if x is None or np.ndim(x) != 1 or np.shape(x) != np.shape(band.low):
        raise ValueError("To draw a band, pass as x the points at which the statistic is a curve.")
    if not ax.lines:
        ax.plot(x, band.estimate, linewidth=2, label="estimate")
    label = f"{100 * band.level:g}% band"
    ax.fill_between(x, *band, color="C0", alpha=0.25, linewidth=0, zorder=2, label=label)


def _search(ax: Any, tuned: Tuned) -> None:
    scan, values, path = map(np.asarray, (tuned.scan, tuned.scan_values, tuned.path))
    # Criteria can explode at small bandwidths, which would flatten the basin.
    depth = np.nanmedian(np.abs(values[scan > tuned.bandwidth] - tuned.value))
    near = np.abs(values - tuned.value) <= 3 * depth
    ax.semilogx(scan, values, label="criterion")
    ax.tick_params("x", which="minor", labelsize=6, labelrotation=45)
    path = path[: int(tuned.steps)]
    ax.plot(path, np.interp(np.log(path), np.log(scan), values), ".", label="optimiser's path")
    ax.axvline(tuned.bandwidth, color="0.6", linestyle=":", label="minimiser")
    ax.set(xlabel="smoothing parameter", ylabel="criterion")
    ax.set_ylim(min(values[near].min(), tuned.value) - depth / 5, values[near].max() + depth / 5)
