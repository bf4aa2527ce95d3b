"""Pictures of fits and criteria. They need matplotlib."""

from typing import Any

import numpy as np

from jdeconv._base.containers import numbers, require_unit
from jdeconv._base.metadata import unit_of
from jdeconv._base.stacks import stack_shape
from jdeconv._base.status import Result
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Density
from jdeconv._fits.normal_mixture import Mixture
from jdeconv._laws.families import Exact
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.coefficients.columns import with_errors
from jdeconv._likelihood.posteriors.posterior import Posterior
from jdeconv._optim.criterion import Criterion
from jdeconv._optim.tune import Tuned, tune
from jdeconv._rows.rows import Chunk, aligned
from jdeconv._workflow import plot_bands as bands
from jdeconv._workflow.intervals import Interval
from jdeconv._workflow.pairs import draw_pairs
from jdeconv._workflow.plot_curves import curve_span, draw_curve, draw_rows
from jdeconv._workflow.plot_densities import POINTS, draw_density, draw_histogram, span
from jdeconv._workflow.plot_groups import is_many, succeeded, unpacked, with_looks
from jdeconv._workflow.plot_looks import Look, literal
from jdeconv._workflow.plot_shrinkage import shrinkage
from jdeconv._workflow.replicate_plots import plot_replicates
from jdeconv._workflow.scales import BackTransformed


def plot(
    fit: Any,
    *,
    w: Any = None,
    y: Any = None,
    noise: Observation | None = None,
    y_noise: Observation | None = None,
    weights: Any = None,
    x: Any = None,
    band: float | None = None,
    label: Any = None,
    color: Any = None,
    ax: Any = None,
) -> Any:
    """Draw any fit, groups of fits, the shrinkage of posteriors, a band, or a search by `tune`.

    Args:
        fit: What to draw. A stack, list or dict of fits, or what `by_group` returns, is overlaid,
            and over ten `draws` make a band. A table of replicates gets three panels, and `ax` is
            then three `Axes`.
        w: The measurements, to show beside the fit, on its scale. A density also gets the
            estimate that ignores the error.
        y: The responses, to show beside a curve.
        noise: With `w`, adds a check of the error model: the density blurred by this error, which
            should follow the histogram. There is none for a censored, truncated or back-transformed
            fit. If the law is not additive, as for counts, `w` is not drawn at all. Some rows
            get error bars: beside a curve or contours, and below a density if their sds differ.
        y_noise: The errors of `y`, to show as bars too.
        weights: The sampling weights of `w`.
        x: The points at which to draw a density or a curve. By default they span the fit. A band
            needs those at which its statistic was evaluated.
        band: A level, such as 0.95, for a pointwise band from each fit's own `draws`. A stack
            without labels that has no draws of its own is itself taken for the draws.
        label: The name in the legend, or one for each fit. It is shown as plain text.
        color: A matplotlib colour, or one for each fit.
        ax: The matplotlib `Axes` to draw on, which is returned. By default, the current one.
    """
    fit, label = unpacked(fit, label)
    listed = isinstance(fit, list) and bool(fit) and all(isinstance(one, Result) for one in fit)
    if not listed and (isinstance(fit, list) or len(getattr(fit, "shape", ())) == 2):
        return plot_replicates(fit, weights, ax)
    given, level = fit if listed else [fit], _level(band)
    for one in given:
        if not isinstance(
            one, Density | Posterior | Curve | Mixture | Interval | Criterion | Tuned
        ):
            raise TypeError(f"plot takes a fit, a band, a criterion or tune's result, not {one!r}.")
    if not any(map(succeeded, given)):
        raise ValueError(f"plot takes a fit that succeeded, but got {fit!r}.")
    unit = unit_of(x) if isinstance(given[0], Interval) else given[0].check.unit
    for one in given[1:]:
        require_unit(one.check.unit, "Another fit", unit)
    x, rows = None if x is None else np.asarray(numbers(x, "x", unit)), None
    if isinstance(given[0], Density | Curve) and w is not None:
        y, errors = (y, None) if y_noise is None else with_errors(y, y_noise)
        rows = _drawable(w, y, noise, weights, unit, errors)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()

    overlaid = listed or (stack_shape(fit) and (is_many(label) or not _is_band(fit, level)))
    alone = Look(None if label is None else literal(label), color)
    drawn = with_looks(fit, label, color, ax) if overlaid else [(fit, alone)]
    if x is None and isinstance(given[0], Density | Curve):
        ends = np.array([_points(one, rows)[[0, -1]] for one, _ in drawn])
        x = np.linspace(ends.min(), ends.max(), POINTS)
    if rows is not None and (overlaid or stack_shape(fit)):
        # The rows belong to no one fit.
        if isinstance(given[0], Density):
            draw_histogram(ax, x, rows, "data")
        else:
            draw_rows(ax, rows, Look())
        rows = None

    for one, look in drawn:
        if isinstance(one, Mixture) and not stack_shape(one):
            draw_pairs(ax, one, w if one is drawn[0][0] else None, noise, weights, look)
        else:
            _draw(ax, one, x, rows, isinstance(noise, Noise), level, look)
    if len(ax.get_legend_handles_labels()[0]) > (label is None):
        ax.legend(frameon=False)
    return ax


def _draw(ax: Any, fit: Any, x: Any, rows: Any, additive: bool, level: Any, look: Look) -> None:
    if stack_shape(fit):
        if not _is_band(fit, level):
            raise ValueError(f"plot takes stacks along one axis, or of draws, but got {fit!r}.")
        bands.band_of_draws(ax, fit, x, level or 0.95, look)
    elif isinstance(fit, Density | Curve):
        draws = level and bands.own_draws(fit)
        if isinstance(fit, Density):
            draw_density(ax, fit, x, rows, additive and type(fit) is not BackTransformed, look)
        else:
            draw_curve(ax, fit, x, rows, look)
        if draws:
            bands.band_of_draws(ax, draws, x, level, Look(None if look.label is None else ""))
    elif isinstance(fit, Posterior):
        shrinkage(ax, fit, level or 0.9, look)
    elif isinstance(fit, Interval):
        bands.band_of_interval(ax, fit, x, look)
    else:
        _search(ax, fit if isinstance(fit, Tuned) else tune(fit), look)


def _level(band: Any) -> float | None:
    level = 0.95 if band is True else None if band is False else band
    if level is not None and not 0 < level < 1:
        raise ValueError(f"band must be a level between 0 and 1, such as 0.95, but got {band}.")
    return level


def _is_band(fits: Any, level: float | None) -> bool:
    if not isinstance(fits, Density | Curve) or len(stack_shape(fits)) != 1:
        return False
    return not bands.has_draws(fits) if level else bands.are_draws(fits)


def _points(fit: Any, rows: Any) -> np.ndarray:
    """Where to draw a density or a curve. A few members speak for a stack."""
    if stack_shape(fit):
        some = np.argwhere(fit.check.split()[0] == 0)[:9]
        return np.median([_points(fit[tuple(index)], rows) for index in some], 0)
    if isinstance(fit, Curve):
        return curve_span(fit, rows)
    return span(fit.quantile([0.002, 0.998]) if rows is None else rows.w)


def _drawable(w: Any, y: Any, noise: Any, weights: Any, unit: str | None, errors: Any) -> Any:
    """The rows that count, if they are on the scale of X."""
    given, noise, found = aligned(w, Exact() if noise is None else noise, y=y, weights=weights)
    require_unit(found, "w", unit or found)
    rows = Chunk(given["w"], noise, given.get("weights", np.ones(len(w))), given.get("y"))
    rows = rows.replace(others=errors).map_columns(lambda x: np.asarray(x, float))  # type: ignore[arg-type,return-value]
    kept = np.asarray(rows.present & np.isfinite(rows.w))
    if not kept.any() or not np.all(rows.weights >= 0):
        raise ValueError("plot needs weights of 0 or more, and a finite w with a weight above 0.")
    return rows.map_columns(lambda x: x[kept]) if noise.additive else None


def _search(ax: Any, tuned: Tuned, look: Look) -> None:
    scan, values, path = map(np.asarray, (tuned.scan, tuned.scan_values, tuned.path))
    # Criteria can explode at small bandwidths, which would flatten the basin.
    depth = np.nanmedian(np.abs(values[scan > tuned.bandwidth] - tuned.value))
    near = np.abs(values - tuned.value) <= 3 * depth
    ax.semilogx(scan, values, color=look.color, label=look.name("criterion"))
    ax.tick_params("x", which="minor", labelsize=6, labelrotation=45)
    path = path[: int(tuned.steps)]
    ax.plot(
        path,
        np.interp(np.log(path), np.log(scan), values),
        ".",
        label=look.part("optimiser's path"),
    )
    ax.axvline(tuned.bandwidth, color="0.6", linestyle=":", label=look.part("minimiser"))
    ax.set(xlabel="smoothing parameter", ylabel="criterion")
    ax.set_ylim(min(values[near].min(), tuned.value) - depth / 5, values[near].max() + depth / 5)
