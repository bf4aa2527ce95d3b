"""Bands around curves, from an interval or from a stack of fits."""

from typing import Any

import jax
import numpy as np

from jdeconv._base.stacks import stack_shape
from jdeconv._fits.density import Density
from jdeconv._workflow.plot_looks import UNBANDED, Look

# Enough that ten draws lie beyond each side of a 95% band.
_DRAWS = 400


def band_of_interval(ax: Any, band: Any, x: Any, look: Look) -> None:
    if x is None or np.ndim(x) != 1 or np.shape(x) != np.shape(band.low):
        raise ValueError("To draw a band, pass as x the points at which the statistic is a curve.")
    _fill(ax, x, np.array([band.low, band.estimate, band.high]), band.level, look)


def band_of_draws(ax: Any, draws: Any, x: np.ndarray, level: float, look: Look) -> None:
    """The central share `level` of the fits at each x, and their median if no estimate is there."""
    density = isinstance(draws, Density)
    curves = np.asarray(draws.pdf(x) if density else draws.predict(x))
    curves = curves[draws.check.split()[0] == 0]
    _fill(ax, x, np.quantile(curves, 0.5 + np.array([-0.5, 0, 0.5]) * level, 0), level, look)
    ax.set(xlabel=ax.get_xlabel() or "x", ylabel=ax.get_ylabel() or ("density" if density else "y"))


def own_draws(fit: Any) -> Any:
    """The same draws every time, so that a picture can be made again."""
    if not has_draws(fit):
        raise TypeError(
            "band= needs a fit that has draws, such as one from density. Or use jd.interval."
        )
    return fit.draws(jax.random.key(0), _DRAWS)


def has_draws(fit: Any) -> bool:
    return _uncertainty(fit, None) is not None


def are_draws(fits: Any) -> bool:
    """Whether a stack seems to come from `draws`: it is long, and all rest on the same data."""
    if _uncertainty(fits, True) is not None or stack_shape(fits)[0] <= 10:
        return False
    fits = getattr(fits, "source", fits)
    from_data = fits.units if hasattr(fits, "units") else fits.model.coding
    return all(np.all(x == x[0]) for x in map(np.asarray, jax.tree.leaves(from_data)))


def _uncertainty(fit: Any, otherwise: Any) -> Any:
    fit = getattr(fit, "source", fit)
    return getattr(fit, "uncertainty", getattr(fit, "frame", otherwise))


def _fill(ax: Any, x: Any, curves: np.ndarray, level: float, look: Look) -> None:
    """A band takes the colour of the nearest estimate that runs inside it, or draws its own."""
    low, middle, high = curves

    def distance(line: Any) -> float:
        points = line.get_xydata()[np.argsort(line.get_xdata())]
        y = np.interp(x, points[:, 0], points[:, 1])
        return float(np.sum(np.abs(y - middle)) / (np.sum(high - low) + 1e-300))

    line = min((line for line in ax.lines if line in UNBANDED), key=distance, default=None)
    label = f"{100 * level:g}% band"
    if line is not None and distance(line) < 0.5:
        label = look.name(label)
    else:
        look.draw(ax, x, middle, "estimate")
        line, label = ax.lines[-1], label * (look.label is None)
    UNBANDED.discard(line)
    color = line.get_color() if look.color is None else look.color
    ax.fill_between(x, low, high, color=color, alpha=0.25, linewidth=0, zorder=2, label=label)
