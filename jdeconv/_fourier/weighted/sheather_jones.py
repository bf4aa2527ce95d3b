"""The direct plug-in bandwidth of Sheather and Jones (1991), for a normal kernel.

    h = (2 √π n θ₂(g))^(−1/5),   g = (2.394 / (n θ₃(b)))^(1/7),   b = 1.23 scale n^(−1/9),

where θ_r(g) = n / (n − 1) · (1/2π) ∫ t^2r exp(−g²t² / 2) |φ̂_W|² dt estimates ∫ (f^(r))² for W.
The rounded constants, and the scale min(sd, IQR / 1.349), are those documented for R's `bw.SJ`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import is_double, squared
from jdeconv._base.status import Check
from jdeconv._fourier.pilots import above_rounding
from jdeconv._fourier.spectrum import Spectrum, resolves
from jdeconv._fourier.standard_deviations import for_a_density
from jdeconv._laws.kernels import Gaussian
from jdeconv._rows.rows import CHUNK, Rows
from jdeconv._summary.summary import Summary


def first_cells(sample: Rows) -> int:
    """The size of summary to try first: about eight cells to a bandwidth, for most data."""
    return 512 if len(sample.w) <= 256 else 1024 if len(sample.w) <= 4096 else 4096


@jax.jit
def sheather_jones(summary: Summary, sample: Rows) -> tuple[Array, Check, Check]:
    """The bandwidth, whether the data have a spread beyond their error, and whether the grid is
    fine enough."""
    spectrum = Spectrum.of(summary, summary.comb.sum(1, keepdims=True))
    n, end = spectrum.effective_size, 9.0 if is_double(summary.dtype) else 7.0
    # This has sd(W), unless distant clusters inflate it, as they do the quartiles.
    sd = for_a_density(summary)
    least = above_rounding(Spectrum.of(summary), Gaussian(), sd)

    def roughness(r: int, g: Array) -> Array:
        """g^(2r + 1) θ_r(g)."""
        t, weights = spectrum.rule(jax.lax.stop_gradient(end / g))
        # Only frequencies up to half of the period of rounded data are real.
        power = squared(spectrum.observed(t)[:, 0]) * (t * least < 1.25) * n / (n - 1)
        return g * jnp.sum(weights * (g * t) ** (2 * r) * jnp.exp(-0.5 * (g * t) ** 2) * power)

    quartiles = _interquartile_range(summary, sample) / 1.349
    # Quartiles that all but coincide are ties, and say nothing of the scale.
    scale = jnp.where(quartiles > sd.w / 30, jnp.minimum(sd.w, quartiles), sd.w)
    b = 1.23 * scale * n ** (-1 / 9)
    g = b * (2.394 / (n * roughness(3, b))) ** (1 / 7)
    h = g * (2 * math.sqrt(math.pi) * n * roughness(2, g)) ** (-1 / 5)
    h = jnp.maximum(h, least)
    resolved = resolves(Check.passed(), summary.grid, Gaussian(), end / jnp.minimum(b, g))
    return h * spectrum.step, sd.check, resolved


def _interquartile_range(summary: Summary, sample: Rows) -> Array:
    """In cells. For equal weights it interpolates between order statistics as NumPy does."""
    grid = summary.grid
    if len(sample.w) > CHUNK:
        # A sort would cost more than the whole fit, and the comb is in order already.
        z, v = grid.axis.unfold(grid.z), jnp.maximum(summary.comb.sum(1), 0)
        ranks = (jnp.cumsum(v) - v / 2) / v.sum()
    else:
        rows = summary.counted(sample)
        order = jnp.argsort(jnp.where(rows.weights > 0, rows.unbiased, jnp.inf), stable=False)
        z, v = rows.unbiased[order] / grid.axis.step, rows.weights[order]
        ranks = jnp.cumsum(v) - (v + v[0]) / 2
        ranks = jnp.where(v > 0, ranks / ranks[jnp.sum(v > 0) - 1], 2)
    return jnp.diff(jnp.interp(np.array([0.25, 0.75], z.dtype), ranks, z))[0]
