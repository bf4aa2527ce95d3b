"""The picture of a `glm` or `cox` fit."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jdeconv._likelihood.coefficients.result import Coefficients

# More bars than this hide each other.
_MOST_BARS = 150


def draw_coefficients(ax: Any, fit: Coefficients, x: Any, rows: Any) -> None:
    """The corrected curve and the naive one, with covariates at their means, over the rows."""
    if x is None:
        ends = fit.units.value(jnp.array([-3, 3])) if rows is None else rows.w
        if rows is None and fit.density:
            ends = fit.density.quantile([0.001, 0.999])
        low, high = np.quantile(ends, [0.002, 0.998])
        x = np.linspace(low, high, 300)
    hazards = fit.family.name == "cox"
    if rows is not None and rows.y is not None and not hazards:
        _bars(ax, rows)
    ax.plot(x, fit.predict(x), linewidth=2, zorder=3, label="corrected" if fit.naive else "fit")
    if fit.naive:
        ax.plot(x, fit.naive.predict(x), "--", zorder=3, label="ignoring the error")
    ax.set(xlabel=fit.label, ylabel="hazard ratio" if hazards else "y")


def _bars(ax: Any, rows: Any) -> None:
    w, width, _ = np.broadcast_arrays(*rows.noise.locate(rows.w))
    ax.plot(w, rows.y, ".", color="0.6", markersize=3, zorder=2, label="data")
    some, errors = slice(None, None, -(-len(w) // _MOST_BARS)), rows.others
    heights, limits = None, {}
    if errors:
        side = errors["side"][some]
        heights = np.where(side == 0, errors["sd"][some], np.ptp(rows.y) / 30)
        limits = {"uplims": side < 0, "lolims": side > 0}
    ax.errorbar(
        w[some], rows.y[some], heights, width[some], "none", color="0.8", zorder=1, **limits
    )
