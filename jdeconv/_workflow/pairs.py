"""A picture of a joint density: its contours for each pair of variables."""

import itertools
from typing import Any

import jax
import numpy as np

from jdeconv._base.containers import numbers
from jdeconv._fits.normal_mixture import Mixture

_POINTS, _MOST_DOTS = 120, 5000
#: The shares of the distribution that the contours enclose.
_ENCLOSED = np.array([0.99, 0.95, 0.8, 0.5, 0.2])


def draw_pairs(ax: Any, fit: Mixture, w: Any, noise: Any, weights: Any) -> None:
    """Two variables fill `ax`. More share its place as a triangle of panels, with `ax` on top."""
    d, draws = len(fit.offset), np.asarray(fit.sample(jax.random.key(0), 4096), float)
    low, high = np.quantile(draws, [0.001, 0.999], axis=0)
    grids = np.linspace(low - 0.15 * (high - low), high + 0.15 * (high - low), _POINTS).T
    dots = None if w is None else _dots(fit, w, noise, weights)
    for (i, j), panel in _panels(ax, d).items():
        pair = fit.select([i, j])
        if dots is not None:
            panel.plot(*dots.T[[i, j]], ".", color="0.75", markersize=6 / d, zorder=1)
        height = np.asarray(pair.pdf(np.stack(np.meshgrid(grids[i], grids[j]), -1)))
        levels = np.unique(np.quantile(np.asarray(pair.pdf(draws[:, [i, j]])), 1 - _ENCLOSED))
        panel.contour(grids[i], grids[j], height, levels, colors="C0", linewidths=2.4 / d)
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
    grid = ax.get_subplotspec().subgridspec(d - 1, d - 1, wspace=0.06, hspace=0.06)
    ax.set_subplotspec(grid[0, 0])
    first, *others = itertools.combinations(range(d), 2)
    return {first: ax} | {(i, j): ax.figure.add_subplot(grid[j - 1, i]) for i, j in others}


def _dots(fit: Mixture, w: Any, noise: Any, weights: Any) -> np.ndarray:
    """Some of the rows that count, with NaN for what was not measured."""
    dots = np.asarray(numbers(w, "w", fit.check.unit), float)
    if dots.shape[1:] != fit.offset.shape:
        raise ValueError(f"w must have shape (n, {len(fit.offset)}), but has shape {dots.shape}.")
    if hasattr(noise, "cov"):
        dots = np.where(np.isinf(np.diagonal(noise.cov, 0, -2, -1)), np.nan, dots)
    dots = dots if weights is None else dots[np.asarray(weights) > 0]
    return dots[:: 1 + len(dots) // _MOST_DOTS]


def _name(variable: int) -> str:
    return "x" + str(variable + 1).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))
