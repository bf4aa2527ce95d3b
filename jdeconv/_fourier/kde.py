"""The deconvolution kernel density estimator (Carroll and Hall 1988; Stefanski and Carroll 1990).

f̂(x) = (1/2π) ∫ exp(−itx) φ_K(ht) ψ(t) dt,    ψ = φ̂_W / φ_U
"""

from typing import Any

from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.status import Check
from jdeconv._fourier.bandwidths import SELECTORS
from jdeconv._fourier.inversion import Inverse, in_the_detail_needed, invert
from jdeconv._fourier.linear_density import LinearDensity
from jdeconv._fourier.smoothing import Selector, smoothing_option
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._laws.kernels import BandLimited, Kernel, checked_kernel
from jdeconv._laws.noise import Noise
from jdeconv._summary.plan import data_of, fit
from jdeconv._summary.summary import Summary


def linear_estimate(spectrum: Spectrum, kernel: Kernel, h: Array) -> Inverse:
    """f̂ in cells, for a bandwidth in cells."""

    def transform(t: Array) -> Array:
        return kernel.profile(h * t) * spectrum.deconvolved(t)

    return invert(spectrum, kernel, spectrum.band(kernel, h), transform)


class KernelDensity(LinearDensity):
    """What `kde` returns: a distribution, with `bandwidth`, `raw_pdf` and `raw_cdf`."""

    bandwidth: Array


def kde(
    w: Any,
    noise: Noise | None = None,
    *,
    bandwidth: Any = None,
    kernel: Kernel = BandLimited(),
    weights: Any = None,
    cells: int | None = None,
) -> KernelDensity:
    """Estimate the density of X from W = X + U with a deconvolution kernel.

    One pass over the rows is the only cost that grows with their number.

    Args:
        w: The measurements, or a summary of them.
        noise: The law of U. A summary knows its own.
        bandwidth: A number, or a selector: "plugin", "cv", "bootstrap", "normal_reference" or
            "penalized". The default is "plugin", or "penalized" for a kernel with no second moment.
        kernel: One of `jd.kernels`.
        weights: Sampling weights. A row of weight 0 is absent.
        cells: The size of the grid under `jit` or `vmap`, where it cannot follow the data. It
            should exceed the range of w over the bandwidth.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> w = rng.normal(size=5000) + rng.normal(scale=0.5, size=5000)
    >>> fit = jd.kde(w, jd.noise.Normal(sd=0.5))
    >>> print(f"{fit.cdf(0.0):.1f}")
    0.5
    """
    kernel, data = checked_kernel(kernel), data_of(w, noise, weights)
    if bandwidth is None:
        bandwidth = "plugin" if kernel.second_moment else "penalized"
    bandwidth = smoothing_option(bandwidth, "bandwidth", SELECTORS, data.dtype, data.unit)
    return fit(_kde, data, kernel, bandwidth, cells=cells, kernel=kernel)


def _kde(summary: Summary, kernel: Kernel, bandwidth: Array | Selector) -> KernelDensity:
    if not isinstance(bandwidth, Selector):
        return _density(summary, kernel, bandwidth, summary.check)
    return _density(summary, kernel, *chosen_bandwidth(summary, kernel, bandwidth))


@compiled()
def _density(summary: Summary, kernel: Kernel, bandwidth: Array, check: Check) -> KernelDensity:
    spectrum = Spectrum.of(summary)
    h = bandwidth / spectrum.step
    check = spectrum.checked(check, kernel, h)

    def density(spectrum: Spectrum) -> KernelDensity:
        raw = linear_estimate(spectrum, kernel, h)
        return KernelDensity.nearest_to(raw, spectrum.grid.axis, check, bandwidth=bandwidth)

    return in_the_detail_needed(density, spectrum, spectrum.band(kernel, h))


@compiled()
def chosen_bandwidth(summary: Summary, kernel: Kernel, selector: Selector) -> tuple[Array, Check]:
    """The bandwidth in the data's units, and any failure in choosing it."""
    return SELECTORS[selector.name].chosen(summary, kernel)
