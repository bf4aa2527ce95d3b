"""A picture of a joint density: its contours for each pair of variables."""

import itertools
from typing import Any

import jax
import numpy as np

from jdeconv._base.containers import numbers
from jdeconv._fits.normal_mixture import Mixture
from jdeconv._workflow.plot_looks import Look, or_next

_POINTS, _MOST_DOTS, _MOST_BARS = 120, 5000, 60
#: The shares of the distribution that the contours enclose.
_ENCLOSED = np.array([0.99, 0.95, 0.8, 0.5, 0.2])


def draw_pairs(ax: Any, fit: Mixture, w: Any, noise: Any, weights: Any, look: Look) -> None:
    """Two variables fill `ax`. More share its place as a triangle of panels, with `ax` on top."""
    d, draws = len(fit.offset), np.asarray(fit.sample(jax.random.key(0), 4096), float)
    low, high = np.quantile(draws, [0.001, 0.999], axis=0)
    grids = np.linspace(low - 0.15 * (high - low), high + 0.15 * (high - low), _POINTS).T
    dots, sds = (None, None) if w is None else _dots(fit, w, noise, weights)
    color = or_next(look.color, ax)
    if look.label:
        # Contours have no place in a legend.
        ax.plot([], [], color=color, label=look.label)
    for (i, j), panel in _panels(ax, d).items():
        pair = fit.select([i, j])
        if dots is not None:
            panel.plot(*dots.T[[i, j]], ".", color="0.75", markersize=6 / d, zorder=1)
        height = np.asarray(pair.pdf(np.stack(np.meshgrid(grids[i], grids[j]), -1)))
        levels = np.unique(np.quantile(np.asarray(pair.pdf(draws[:, [i, j]])), 1 - _ENCLOSED))
        panel.contour(grids[i], grids[j], height, levels, colors=[color], linewidths=2.4 / d)
        if dots is not None and sds is not None and sds.any():
            some = slice(None, None, -(-len(dots) // _MOST_BARS))
            bars = *dots[some].T[[i, j]], *sds[some].T[[j, i]]
            panel.errorbar(*bars, "none", color="0.7", elinewidth=1.4 / d, zorder=1)
        panel.set(xlabel=_name(i), ylabel=_name(j))
        if d > 2:
            panel.set(xlim=grids[i, [0, -1]], ylim=grids[j, [0, -1]])
            panel.tick_params(labelbottom=j == d - 1, labelleft=i == 0)
            panel.set(xlabel=_name(i) * (j == d - 1), ylabel=_name(j) * (i == 0))
    ax.figure.sca(ax)


def _panels(ax: Any, d: int) -> dict[tuple[int, int], Any]:
    if d == 2:
        return {(0, 1): ax}
    if ax.get_subplotspec() is None:
        raise ValueError("Over two variables need a subplot. Or pick two with fit.select([i, j]).")
    if (panels := getattr(ax, "_jdeconv_panels", None)) and len(panels) == d * (d - 1) // 2:
        return panels
    grid = ax.get_subplotspec().subgridspec(d - 1, d - 1, wspace=0.06, hspace=0.06)
    ax.set_subplotspec(grid[0, 0])
    first, *others = itertools.combinations(range(d), 2)
    panels = {first: ax} | {(i, j): ax.figure.add_subplot(grid[j - 1, i]) for i, j in others}
    # A later fit is drawn over this one.
    ax._jdeconv_panels = panels
    return panels


def _dots(fit: Mixture, w: Any, noise: Any, weights: Any) -> tuple[Any, Any]:
    """Some of the rows that count, and their errors' sds, with NaN for what was not measured."""
    dots = np.asarray(numbers(w, "w", fit.check.unit), float)
    if dots.shape[1:] != fit.offset.shape:
        raise ValueError(f"w must have shape (n, {len(fit.offset)}), but has shape {dots.shape}.")
    variances = np.diagonal(noise.cov, 0, -2, -1) if hasattr(noise, "cov") else 0
    both = np.where(np.isinf(variances), np.nan, np.broadcast_arrays(dots, np.sqrt(variances)))
    both = both if weights is None else both[:, np.asarray(weights) > 0]
    return tuple(both[:, :: 1 + both.shape[1] // _MOST_DOTS])


def _name(variable: int) -> str:
    return "x" + str(variable + 1).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))
