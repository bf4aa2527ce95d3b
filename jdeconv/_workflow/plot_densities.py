"""The picture of a density and its data.

A first picture should not wait for the compiler, so all but the fit's `pdf` and the error's `cdf`
is worked out in NumPy.
"""

import math
from typing import Any

import jax
import numpy as np

from jdeconv._fits.density import Density
from jdeconv._workflow.plot_looks import Look

POINTS = 300
_BINS, _LAWS, _FINER, _MOST_BARS = 4096, 32, 8, 40


def span(values: Any) -> np.ndarray:
    """Points over all but the farthest values."""
    low, high = np.nanquantile(np.asarray(values, float), [0.002, 0.998])
    return np.linspace(low - 0.08 * (high - low), high + 0.08 * (high - low), POINTS)


def draw_density(ax: Any, fit: Density, x: np.ndarray, rows: Any, blur: bool, look: Look) -> None:
    color = look.draw(ax, x, np.asarray(fit.pdf(x)), "estimate of X")
    ax.set(xlabel="x", ylabel="density")
    if point := _point_mass(fit):
        label = look.part(f"point mass of {point[1]:.0%}")
        ax.axvline(point[0], linewidth=3, alpha=0.6, color=ax.lines[-1].get_color(), label=label)
    if rows is None:
        return
    draw_histogram(ax, x, rows, look.part("data"), color)
    naive = ignoring_the_error(rows.w, rows.weights / rows.weights.sum(), x)
    ax.plot(x, naive, "--", color=color, label=look.part("ignoring the error"))
    if blur:
        label, color = look.part("estimate plus error"), "k" if color is None else color
        ax.plot(x, _blurred(fit, rows, x), ":", color=color, label=label)


def draw_histogram(ax: Any, x: np.ndarray, rows: Any, label: str, color: Any = None) -> None:
    """Below it go some rows with their errors, if those differ."""
    w, bins = rows.w, int(np.clip(2 * len(rows.w) ** (1 / 3), 10, 80))
    masses, edges = np.histogram(w, bins, (x.min(), x.max()), weights=rows.weights)
    heights = masses / np.diff(edges) / rows.weights.sum()
    shade = {"color": "0.88"} if color is None else {"color": color, "alpha": 0.15}
    ax.stairs(heights, edges, fill=True, label=label, **shade)
    sd = np.broadcast_to(getattr(rows.noise, "sd", 0), w.shape)
    some = np.flatnonzero((w >= x.min()) & (w <= x.max()))
    if np.ptp(sd) > 0 and len(some):
        some = some[:: -(-len(some) // _MOST_BARS)]
        some, limits = some[np.argsort(sd[some])], ax.get_xlim()
        y, color = (
            -heights.max() * np.linspace(0.03, 0.25, len(some)),
            "0.6" if color is None else color,
        )
        ax.hlines(y, w[some] - sd[some], w[some] + sd[some], colors=[color], linewidth=0.7)
        ax.scatter(w[some], y, s=4, color=color)
        ax.set_xlim(limits, auto=True)


def ignoring_the_error(w: np.ndarray, shares: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A Gaussian kernel estimate, with the two-stage plug-in bandwidth (Wand and Jones 1995)."""
    reach = np.ptp(x) or 1.0
    masses, edges = np.histogram(w, _BINS, (x.min() - reach, x.max() + reach), weights=shares)
    # Lengths are in bins.
    spectrum, t = np.fft.rfft(masses), 2 * np.pi * np.fft.rfftfreq(_BINS)
    quartiles = np.searchsorted(np.cumsum(masses), masses.sum() * np.array([0.25, 0.75]))
    scale, n = max(np.ptp(quartiles) / 1.349, 20), 1 / np.sum(shares**2)
    roughness = 105 / (32 * math.sqrt(math.pi) * scale**9)
    for order, peak in ((6, 15), (4, 3)):
        pilot = (2 * peak / (math.sqrt(2 * math.pi) * roughness * n)) ** (1 / (order + 3))
        terms = t**order * np.abs(spectrum) ** 2 * np.exp(-((pilot * t) ** 2) / 2)
        roughness = 2 * terms.sum() / _BINS + 1e-30
    # Ties would otherwise give spikes that fall between the points of the picture.
    h = max((2 * math.sqrt(math.pi) * roughness * n) ** -0.2, 8)
    smooth = np.fft.irfft(spectrum * np.exp(-((h * t) ** 2) / 2)) / np.diff(edges)
    return np.interp(x, (edges[1:] + edges[:-1]) / 2, np.maximum(smooth, 0))


def _blurred(fit: Density, rows: Any, x: np.ndarray) -> np.ndarray:
    """The density of X + U, averaged over a few of the rows' laws."""
    ends = span(rows.w)[[0, -1]]
    grid, step = np.linspace(min(*x, *ends), max(*x, *ends), _FINER * POINTS, retstep=True)
    # Pieces as long as the picture reuse its program.
    masses = step * np.concatenate([fit.pdf(piece) for piece in grid.reshape(_FINER, -1)])
    masses = np.where(np.isfinite(masses), masses, 0)
    at, null = _point_mass(fit) or (grid[0], 0)
    masses *= (1 - null) / (masses.sum() or 1)
    masses[np.abs(grid - at).argmin()] += null

    order = np.argsort(np.broadcast_to(rows.noise.sd, rows.w.shape))
    levels = (np.arange(_LAWS) + 0.5) / _LAWS * rows.weights.sum()
    picked = order[np.searchsorted(np.cumsum(rows.weights[order]), levels)]
    laws = rows.noise.map_columns(lambda values: values[picked])
    # Distribution functions, so that an sd may be 0.
    below = np.asarray(_cdf(laws, step * (np.arange(-len(grid), len(grid))[:, None] + 0.5)))
    return np.interp(x, grid, np.convolve(np.diff(below.mean(1)), masses, "valid") / step)


@jax.jit
def _cdf(law: Any, u: Any) -> Any:
    return law.cdf(u)


def _point_mass(fit: Any) -> tuple[float, float] | None:
    """Its place and share."""
    source = getattr(fit, "source", fit)
    if not getattr(source, "point", None):
        return None
    at = source.point.value if source is fit else fit.inverse(source.point.value)
    return float(at), float(source.null_share)
