"""Pictures of fits and criteria. They need matplotlib."""

from typing import Any

import jax
import numpy as np

from jdeconv._base.containers import column
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Density
from jdeconv._fits.normal_mixture import Mixture
from jdeconv._fourier.kde import kde
from jdeconv._laws.families import Exact
from jdeconv._laws.noise import Noise
from jdeconv._optim.criterion import Criterion
from jdeconv._optim.tune import Tuned, tune
from jdeconv._workflow.intervals import Interval

_POINTS = 300


def plot(
    fit: Any,
    *,
    w: Any = None,
    y: Any = None,
    noise: Noise | None = None,
    x: Any = None,
    ax: Any = None,
) -> Any:
    """Draw a density, a curve, a two-dimensional fit, a band, a criterion, or a result of `tune`.

    Args:
        fit: What to draw.
        w: The measurements, to show beside the fit. A density also gets the estimate that ignores
            the error.
        y: The responses, to show beside a curve.
        noise: With `w`, adds a check of the error model: the density blurred by this error, which
            should follow the histogram.
        x: The points at which to draw a density or a curve. By default they span the fit. A band
            needs those at which its statistic was evaluated.
        ax: The matplotlib `Axes` to draw on, which is returned. By default, the current one.
    """
    from matplotlib import pyplot

    if not isinstance(fit, Density | Curve | Mixture | Interval | Criterion | Tuned):
        raise TypeError(f"plot takes a fit, a band, a criterion or tune's result, not {fit!r}.")
    if np.ndim(fit.ok) or not fit.ok:
        raise ValueError(f"plot takes one fit that succeeded, but got {fit!r}.")
    ax = pyplot.gca() if ax is None else ax
    if isinstance(fit, Density):
        _density(ax, fit, x, w, noise)
    elif isinstance(fit, Curve):
        _curve(ax, fit, x, w, y)
    elif isinstance(fit, Interval):
        _band(ax, fit, x)
    elif isinstance(fit, Mixture):
        _contours(ax, fit, w)
    else:
        _search(ax, fit if isinstance(fit, Tuned) else tune(fit))
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False)
    return ax


def _span(values: Any) -> np.ndarray:
    low, high = np.nanquantile(np.asarray(values, float), [0.002, 0.998])
    return np.linspace(low - 0.08 * (high - low), high + 0.08 * (high - low), _POINTS)


def _density(ax: Any, fit: Density, x: Any, w: Any, noise: Noise | None) -> None:
    draws = fit.quantile((np.arange(2000) + 0.5) / 2000)
    w = None if w is None else np.asarray(column(w, "w"))
    x = _span(draws if w is None else w) if x is None else np.asarray(x)
    ax.plot(x, fit.pdf(x), linewidth=2, zorder=3, label="estimate of X")
    ax.set(xlabel="x", ylabel="density")
    if w is None:
        return
    w = w[np.isfinite(w)]
    counts, edges = np.histogram(w, int(np.clip(2 * len(w) ** (1 / 3), 10, 80)), (x.min(), x.max()))
    ax.stairs(counts / len(w) / np.diff(edges), edges, fill=True, color="0.88", label="data")
    ax.plot(x, kde(w, Exact()).pdf(x), "--", label="ignoring the error")
    if noise is not None:
        # A mean over 32 of the rows' error sizes, of distribution functions so that sd may be 0.
        sizes = np.atleast_1d(noise.sd)
        sizes = np.quantile(sizes[np.isfinite(sizes)], (np.arange(32) + 0.5) / 32)
        below = jax.lax.map(lambda sd: noise.replace(sd=sd).cdf(x[:, None] - draws).mean(1), sizes)
        ax.plot(x, np.gradient(below.mean(0), x), ":", color="k", label="estimate plus error")


def _curve(ax: Any, fit: Curve, x: Any, w: Any, y: Any) -> None:
    if x is None:
        axis = getattr(fit, "density", fit).axis  # type: ignore[union-attr]
        ends = axis.value(axis.starts[0] * np.array([1, -1]))
        low, high = ends if w is None else np.nanquantile(w, [0.005, 0.995])
        x = np.linspace(low, high, _POINTS)
    if w is not None and y is not None:
        ax.plot(w, y, ".", color="0.75", markersize=3, label="data")
    ax.plot(x, fit.predict(x), linewidth=2, label="estimate of E(Y | X)")
    ax.set(xlabel="x", ylabel="y")


def _band(ax: Any, band: Interval, x: Any) -> None:
    if x is None or np.ndim(x) != 1 or np.shape(x) != np.shape(band.low):
        raise ValueError("To draw a band, pass as x the points at which the statistic is a curve.")
    if not ax.lines:
        ax.plot(x, band.estimate, linewidth=2, label="estimate")
    label = f"{100 * band.level:g}% band"
    ax.fill_between(x, *band, color="C0", alpha=0.25, linewidth=0, zorder=2, label=label)


def _contours(ax: Any, fit: Mixture, w: Any) -> None:
    if fit.centres.shape[1] != 2:
        raise ValueError("plot draws two variables. Pick them with fit.select([i, j]).")
    first, second = (_span(values)[::4] for values in fit.sample(jax.random.key(0), 4000).T)
    if w is not None:
        ax.plot(*np.asarray(w).T, ".", color="0.75", markersize=3, zorder=1)
    height = np.asarray(fit.pdf(np.stack(np.meshgrid(first, second), -1)))
    ax.contour(first, second, height, height.max() * np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9]))
    ax.set(xlabel="x₁", ylabel="x₂")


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
