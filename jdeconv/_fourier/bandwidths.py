"""Criteria for the bandwidth of a deconvolution kernel density estimate.

Each estimates the integrated squared error from ψ, the deconvolved characteristic function, and
V, its variance. Integrals are (1/2π) ∫ dt. Inside a criterion, lengths are in cells.
"""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import squared
from jdeconv._base.status import Check
from jdeconv._base.tracing import on_accelerator
from jdeconv._fourier import pilots
from jdeconv._fourier.panels import Panels
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._fourier.standard_deviations import StandardDeviations, for_a_density
from jdeconv._laws.kernels import Kernel
from jdeconv._optim.criterion import Criterion
from jdeconv._optim.tune import minimise
from jdeconv._summary.summary import Summary

KAPPA, LAMBDA = 2.5, 1.0


class DensityCriterion(Criterion):
    """A criterion that is computed in cells, and called in the data's units."""

    spectrum: Spectrum
    kernel: Kernel

    #: The power of 1 / φ_U that φ_K must overcome.
    power: ClassVar[int] = 1
    constrained: ClassVar[bool] = True

    @classmethod
    def of(cls, summary: Summary, kernel: Kernel) -> Self:
        """The criterion for these data."""
        return cls._of(Spectrum.of(summary), kernel, for_a_density(summary))

    @classmethod
    def _of(cls, spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations) -> Self:
        raise NotImplementedError

    @classmethod
    def chosen(cls, summary: Summary, kernel: Kernel) -> tuple[Array, Check]:
        """The minimiser for these data, and any failure."""
        tuned = minimise(cls.of(summary, kernel))
        return tuned.bandwidth, tuned.check

    def error(self, h: Array) -> Array:
        """The formula."""
        raise NotImplementedError

    def value(self, h: Array) -> Array:
        return self.error(h / self.spectrum.step) / self.spectrum.step

    def checked(self, h: Array) -> Check:
        return self.spectrum.checked(
            Check.passed(), self.kernel, h / self.spectrum.step, self.power
        )

    @classmethod
    def _between(
        cls, check: Check, spectrum: Spectrum, kernel: Kernel, low: Array, high: Array, *rest: Any
    ) -> Self:
        low = jnp.maximum(low, spectrum.smallest_bandwidth(kernel, cls.power))
        high = jax.lax.stop_gradient(jnp.maximum(high, 4 * low))
        return cls(check, (low * spectrum.step, high * spectrum.step), spectrum, kernel, *rest)


class PlugIn(DensityCriterion):
    """∫ φ_K² V + h⁴ μ₂² θ₂ / 4, with θ₂ = ∫ (f'')² from two pilots (Delaigle and Gijbels 2004)."""

    log_roughness: Array
    points: ClassVar[int] = 8
    piloted: ClassVar[bool] = True

    def error(self, h: Array) -> Array:
        bias = jnp.exp(4 * jnp.log(h) + self.log_roughness) * pilots.second_moment(self.kernel) ** 2
        return pilots.integrated_variance(self.spectrum, self.kernel, h) + bias / 4

    @classmethod
    def chosen(cls, summary: Summary, kernel: Kernel) -> tuple[Array, Check]:
        # The variance falls ever more slowly than h⁴ rises, so the slope has one root, and there is
        # no basin to scan for.
        spectrum, sds = Spectrum.of(summary), for_a_density(summary)
        check, log_roughness, low, _ = cls._piloted(spectrum, kernel, sds)
        log_bias = log_roughness + 2 * math.log(pilots.second_moment(kernel))

        def balance(u: Array, slope: Array) -> Array:
            return jnp.log(jnp.maximum(-slope, 1e-30)) - 4 * u - log_bias

        h = pilots.raised_above_noise(spectrum, kernel, sds, low, balance)
        return check.mask(h * spectrum.step), check

    @classmethod
    def _of(cls, spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations) -> Self:
        check, log_roughness, low, high = cls._piloted(spectrum, kernel, sds)
        low = pilots.raised_above_noise(spectrum, kernel, sds, low)
        return cls._between(check, spectrum, kernel, low, high, log_roughness)

    @classmethod
    def _piloted(
        cls, spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations
    ) -> tuple[Check, Array, Array, Array]:
        """Any failure, log θ₂, and the bandwidths between which the minimum lies."""
        least = pilots.above_rounding(spectrum, kernel, sds)
        check, log_roughness = sds.check, pilots.normal_roughness(2, sds.x)
        if cls.piloted:
            check, _, log_roughness = pilots.two_stage(spectrum, kernel, sds, least)
        h = pilots.error_free(spectrum, kernel, log_roughness)
        high = 2 * h + kernel.support**0.5 * 2 * sds.noise
        return check, log_roughness, jnp.maximum(0.8 * h, least), high

    def checked(self, h: Array) -> Check:
        # The formula no longer looks at the data, so the grid sets no limit.
        h = h / self.spectrum.step
        return self.spectrum.divisible(Check.passed(), self.kernel, h)


class NormalReference(PlugIn):
    """The plug-in criterion, with θ₂ taken from a normal law."""

    piloted: ClassVar[bool] = False


class Contrast(DensityCriterion):
    """An integral of `terms` over the kernel's band, which follows the data at every frequency."""

    panels: Panels
    power: ClassVar[int] = 2

    @property
    def costly(self) -> bool:  # type: ignore[override]
        # On a small grid, a scan of all points at once takes seconds to compile, and saves 0.1 ms.
        return self.spectrum.grid.resolution.cells < 1024 and not on_accelerator()

    def terms(self, smoothing: Array, power: Array, variance: Array) -> Array:
        """The integrand, from φ_K, |ψ|² and V."""
        raise NotImplementedError

    def error(self, h: Array) -> Array:
        return self.panels.integral(
            self.spectrum,
            self.spectrum.band(self.kernel, h, self.power),
            lambda t, *rest: self.terms(self.kernel.profile(h * t), *rest),
        )

    def on(self, spectrum: Spectrum) -> Self:
        """The same criterion and bounds, for this spectrum on the same grid."""
        smallest = jnp.maximum(0.999 * spectrum.smallest_bandwidth(self.kernel, self.power), 1e-3)
        limit = spectrum.band(self.kernel, smallest, self.power)
        return self.replace(spectrum=spectrum, panels=Panels.of(spectrum, limit))


class CrossValidation(Contrast):
    """∫ φ_K² |ψ|² − 2 φ_K (|ψ|² − V) n / (n − 1) (Stefanski and Carroll 1990).

    It has spurious minima at small bandwidths, so the answer is its largest local minimiser.
    """

    points: ClassVar[int] = 96
    largest: ClassVar[bool] = True
    constrained: ClassVar[bool] = False

    def terms(self, smoothing: Array, power: Array, variance: Array) -> Array:
        n = self.spectrum.effective_size
        return smoothing * (smoothing * power - 2 * (power - variance) * n / (n - 1))

    @classmethod
    def _of(cls, spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations) -> Self:
        h = pilots.typical(spectrum, kernel, sds)
        return cls._between(sds.check, spectrum, kernel, h / 40, 10 * h, None).on(spectrum)


class Bootstrap(DensityCriterion):
    """∫ φ_K² V + |ψ_g|² [(1 − φ_K)² − φ_K² / n] (Delaigle and Gijbels 2004).

    This is the exact error if the truth were the pilot estimate ψ_g, so nothing is resampled.
    """

    pilot: Array
    points: ClassVar[int] = 16

    def error(self, h: Array) -> Array:
        spectrum, kernel = self.spectrum, self.kernel
        t, weights = spectrum.rule(spectrum.band(kernel, self.pilot))
        truth = squared(kernel.profile(self.pilot * t) * spectrum.deconvolved(t))
        smoothing = kernel.transform(h * t)
        loss = (1 - smoothing) ** 2 - smoothing**2 / spectrum.effective_size
        return pilots.integrated_variance(spectrum, kernel, h) + jnp.sum(weights * truth * loss)

    @classmethod
    def _of(cls, spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations) -> Self:
        least = pilots.above_rounding(spectrum, kernel, sds)
        check, pilot, _ = pilots.two_stage(spectrum, kernel, sds, least)
        low = pilots.raised_above_noise(spectrum, kernel, sds, jnp.maximum(pilot / 16, least))
        return cls._between(check, spectrum, kernel, low, 16 * pilot, pilot)

    checked = PlugIn.checked


class Penalized(Contrast):
    """−‖f̂‖² + κ ∫ V (1 + λ log(1 / |φ_U|)) for the sinc kernel (Comte, Rozenholc and Taupin 2006).

    With κ = 2 and λ = 0 it would be unbiased, but where 1 / φ_U is large its noise would then win.
    κ and λ come from `benchmarks/fourier/calibrate_penalty.py`.
    """

    def terms(self, smoothing: Array, power: Array, variance: Array) -> Array:
        growth = 1 + LAMBDA / 2 * jnp.log(variance * self.spectrum.effective_size)
        return smoothing * ((smoothing - 2) * power + KAPPA * variance * growth)

    @classmethod
    def _of(cls, spectrum: Spectrum, kernel: Kernel, sds: StandardDeviations) -> Self:
        h = pilots.typical(spectrum, kernel, sds)
        # Only frequencies up to half of the period of rounded data are real.
        low = jnp.maximum(h / 30, 2 / pilots.rounding_frequency(spectrum, sds, 30 / h, 256))
        return cls._between(sds.check, spectrum, kernel, low, 12 * h, None).on(spectrum)


SELECTORS: dict[str, type[DensityCriterion]] = {
    "plugin": PlugIn,
    "cv": CrossValidation,
    "bootstrap": Bootstrap,
    "normal_reference": NormalReference,
    "penalized": Penalized,
}
