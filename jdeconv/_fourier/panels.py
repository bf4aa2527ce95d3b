"""|ψ|² and its variance at fixed frequencies, for integrals over many different bands."""

import math
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import oscillatory_rule, squared
from jdeconv._base.pytree import Pytree
from jdeconv._fourier.spectrum import Spectrum

# The angle through which |ψ|² can turn within one panel.
_PHASE = 64


class Panels(Pytree):
    """Gauss-Legendre panels up to the top of the grid, one a row.

    A band takes the panels that it covers from here, and computes only the piece that is left.
    """

    power: Array
    variance: Array

    @classmethod
    def of(cls, spectrum: Spectrum, limit: Array) -> Self:
        """No band will pass `limit`, beyond which ψ could overflow."""
        t = jnp.minimum(_nodes(spectrum)[0], jax.lax.stop_gradient(limit))
        return cls(squared(spectrum.deconvolved(t)), spectrum.variance(t))

    def integral(
        self, spectrum: Spectrum, band: Array, terms: Callable[[Array, Array, Array], Array]
    ) -> Array:
        """(1/2π) ∫ terms(t, |ψ|², V) dt over ±band."""
        (t, weights), width = _nodes(spectrum), _PHASE / spectrum.grid.resolution.size
        whole = jnp.minimum(jnp.floor(jax.lax.stop_gradient(band) / width), len(t))
        covered = np.arange(len(t))[:, None] < whole
        tabulated = terms(jnp.where(covered, t, 0), self.power, self.variance)
        last, rest = spectrum.rule(band, _PHASE, whole * width)
        rest *= terms(last, squared(spectrum.deconvolved(last)), spectrum.variance(last))
        return jnp.sum(jnp.where(covered, weights * tabulated, 0)) + rest.sum()


def _nodes(spectrum: Spectrum) -> tuple[np.ndarray, np.ndarray]:
    resolution, (u, weights) = spectrum.grid.resolution, oscillatory_rule(_PHASE, spectrum.dtype)
    width = _PHASE / resolution.size
    starts = np.arange(int(resolution.top / width), dtype=u.dtype)
    return (starts[:, None] + u) * width, weights * (width / math.pi)
