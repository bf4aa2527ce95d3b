"""The picture of a curve, or of a `glm` or `cox` fit, over rows with their error bars."""

from typing import Any

import numpy as np

from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._workflow.plot_densities import POINTS
from jdeconv._workflow.plot_looks import Look, literal

# More bars than this hide each other.
_MOST_BARS = 150


def curve_span(fit: Any, rows: Any) -> np.ndarray:
    """Points over the rows, or else over the X that the fit has seen."""
    if rows is not None:
        ends: Any = np.quantile(rows.w, [0.005, 0.995])
    elif hasattr(getattr(fit, "density", None), "quantile"):
        ends = fit.density.quantile([0.001, 0.999])
    elif isinstance(fit, Coefficients):
        ends = fit.units.value(np.array([-3, 3]))  # type: ignore[arg-type]
    else:
        ends = fit.axis.value(fit.axis.starts[0] * np.array([1, -1]))
    low, high = np.asarray(ends).tolist()
    return np.linspace(low, high, POINTS)


def draw_curve(ax: Any, fit: Any, x: np.ndarray, rows: Any, look: Look) -> None:
    """Covariates are at their means. A table of coefficients also gets its naive curve."""
    table, naive = isinstance(fit, Coefficients), getattr(fit, "naive", None)
    hazards = table and fit.family.name == "cox"
    if rows is not None and not hazards:
        draw_rows(ax, rows, look)
    usual = "corrected" if naive else "fit" if table else "estimate of E(Y | X)"
    color = look.draw(ax, x, np.asarray(fit.predict(x)), usual)
    if naive:
        label = look.part("ignoring the error")
        ax.plot(x, naive.predict(x), "--", zorder=3, color=color, label=label)
    ax.set(xlabel=literal(fit.label) if table else "x", ylabel="hazard ratio" if hazards else "y")


def draw_rows(ax: Any, rows: Any, look: Look) -> None:
    """Dots, of which some have bars of one sd to each side, and arrows at a limit of y."""
    if rows.y is None:
        return
    w, width, _ = np.broadcast_arrays(*(rows.noise.locate(rows.w) or (rows.w, 0, 0)))
    dots, bars = ({"color": look.color, "alpha": alpha} for alpha in (0.4, 0.25))
    if look.color is None:
        dots, bars = {"color": "0.65"}, {"color": "0.8"}
    ax.plot(w, rows.y, ".", markersize=3, zorder=2, label=look.part("data"), **dots)
    some, errors = slice(None, None, -(-len(w) // _MOST_BARS)), rows.others
    heights = None
    if errors:
        side = errors["side"][some]
        heights = np.where(side == 0, errors["sd"][some], np.ptp(rows.y) / 30)
        bars |= {"uplims": side < 0, "lolims": side > 0}
    if errors or width.any():
        ax.errorbar(w[some], rows.y[some], heights, width[some], "none", zorder=1, **bars)
