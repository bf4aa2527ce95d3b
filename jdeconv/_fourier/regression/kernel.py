"""Errors-in-variables kernel regression (Fan and Truong 1993; Delaigle, Fan and Carroll 2009).

    ĝ(x) = β₀,    Σ_s S_(r+s)(x) β_s = T_r(x),    r = 0 … degree

These are the normal equations of a local polynomial. S_r and T_r are the means of u^r K(u) and of
y u^r K(u) at u = (X − x) / h, estimated by deconvolution as `local_polynomial` shows.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.status import Check
from jdeconv._fourier.inversion import invert
from jdeconv._fourier.regression.levels import Draws
from jdeconv._fourier.regression.local_polynomial import Smoother
from jdeconv._fourier.regression.ratio import MomentCurve
from jdeconv._fourier.regression.response import centred_response, paired_sample
from jdeconv._fourier.regression.simex import detail, extrapolate
from jdeconv._fourier.smoothing import Selector, smoothing_option
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._laws.families import Exact
from jdeconv._laws.kernels import Kernel
from jdeconv._laws.noise import Noise
from jdeconv._rows.rows import Rows
from jdeconv._summary.plan import fit
from jdeconv._summary.summary import Summary


class KernelCurve(MomentCurve):
    """What `kernel_regression` returns: a curve, with `bandwidth`, `ridge` and `degree`."""

    bandwidth: Array

    @property
    def degree(self) -> int:
        """The degree of the local polynomials."""
        return self.pivot_floors.shape[-1] - 1


def kernel_regression(
    w: Any,
    y: Any,
    noise: Noise,
    *,
    degree: int | None = None,
    bandwidth: Any = "simex",
    ridge: Any = "auto",
    kernel: Kernel | None = None,
    weights: Any = None,
    key: Array | None = None,
    cells: int | None = None,
) -> KernelCurve:
    """Estimate E(Y | X = x) from Y and W = X + U, by local polynomials with a deconvolution kernel.

    Args:
        w: The measurements of X.
        y: The responses.
        noise: The law of U. With `Exact` this is ordinary local polynomial regression.
        degree: 0 to 3. The default is 2, or as near to 2 as a given kernel allows.
        bandwidth: A number, or "simex". With `Exact` errors that is leave-one-out
            cross-validation, and may be written "cv".
        ridge: The density of X below which the fit falls back on lower degrees and then on the
            mean of y. "auto" sets it from the standard error of the density estimate. Any ridge
            above 0 also keeps the curve within the range of y, and 0 gives the textbook estimator.
        kernel: One of `jd.kernels`. The default is `BandLimited(2, 3)` for degrees 0 and 1, and
            `BandLimited(2, 8)` above.
        weights: Sampling weights. A row of weight 0 is absent.
        key: The random key for SIMEX's draws.
        cells: The size of the grid under `jit` or `vmap`, as for `jd.kde`.

    >>> import numpy as np, jdeconv as jd
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=4000)
    >>> w, y = x + rng.normal(scale=0.5, size=4000), 2 * x + rng.normal(scale=0.3, size=4000)
    >>> fit = jd.kernel_regression(w, y, jd.noise.Normal(sd=0.5))
    >>> print(f"{fit.predict(1.0):.0f} {fit.slope(0.0):.0f}")
    2 2
    """
    smoother, sample = Smoother.of(kernel, degree), paired_sample(w, y, noise, weights)
    selectors = ("simex", "cv") if isinstance(noise, Exact) else ("simex",)
    bandwidth = smoothing_option(bandwidth, "bandwidth", selectors, sample.dtype, sample.unit)
    ridge, finer = smoothing_option(ridge, "ridge", ("auto",), sample.dtype), 1
    if isinstance(bandwidth, Selector):
        bandwidth, finer = Draws.of(sample, key), detail(noise)
    options = sample, smoother, bandwidth, ridge
    return fit(_regression, sample, *options, cells=cells, kernel=smoother.kernel, detail=finer)


def _regression(
    summary: Summary, sample: Rows, smoother: Smoother, bandwidth: Any, ridge: Array | Selector
) -> KernelCurve:
    if not isinstance(bandwidth, Draws):
        return _curve(summary, sample, smoother, bandwidth, ridge, summary.check)
    tuned = extrapolate(summary, sample, smoother, bandwidth)
    return _curve(summary, sample, smoother, tuned.bandwidth, ridge, tuned.check)


@compiled()
def _curve(
    summary: Summary,
    sample: Rows,
    smoother: Smoother,
    bandwidth: Array,
    ridge: Array | Selector,
    check: Check,
) -> KernelCurve:
    mean, centred = centred_response(summary)
    rows, response = Spectrum.of(summary), Spectrum.of(summary, centred)
    kernel, h = smoother.kernel, bandwidth / rows.step

    def spectra(t: Array) -> Array:
        transforms = smoother.transforms(h * t)
        return smoother.products(transforms, rows.deconvolved(t), response.deconvolved(t))

    moments = jax.vmap(
        lambda r: invert(rows, kernel, rows.band(kernel, h), lambda t: spectra(t)[r])
    )(jnp.arange(3 * smoother.degree + 2))
    check = rows.checked(check, kernel, h)
    return KernelCurve.of(
        check, sample, rows, smoother, h, moments, mean, ridge, bandwidth=bandwidth
    )
