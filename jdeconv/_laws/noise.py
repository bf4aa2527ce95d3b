"""The base class of error laws."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import numbers
from jdeconv._base.numerics import cell_of
from jdeconv._base.status import Check, Status
from jdeconv._base.tracing import is_traced
from jdeconv._laws.observation import Location, Observation

# A law known only by its characteristic function is tabulated over ±_REACH standard deviations.
_REACH, _POINTS = 24.0, 4096


class Noise(Observation):
    """The law of the error U in W = X + U.

    `sd` is its standard deviation: one number, or one a row. A row with sd 0 is exact, and a row
    with infinite sd carries no information.

    A new law is a subclass that defines `standard_cf`, the characteristic function of U / sd. It
    may be asymmetric or biased, and may declare further fields. Its density, distribution function
    and sampler follow by Fourier inversion, unless it overrides `standard_logpdf`, `standard_cdf`
    and `standard_sample` with exact ones.

    >>> import jdeconv as jd
    >>> class Exponential(jd.noise.Noise):
    ...     def standard_cf(self, t):
    ...         return 1 / (1 - 1j * t)
    >>> print(f"{Exponential(sd=0.5).mean:.2f}")
    0.50
    """

    sd: Any

    #: Declaring symmetry about 0 saves the work of centring the rows.
    symmetric: ClassVar[bool] = False
    row_fields: ClassVar[tuple[str, ...]] = ("sd",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.ndim(self.sd) and not is_traced(self.sd) and not np.float64(self.sd) >= 0:
            raise ValueError(f"sd must not be negative or NaN, but got {self.sd}.")

    def log_prob(self, w: Array, x: Array) -> Array:
        noisy = self.sd > 0
        log = self.replace(sd=jnp.where(noisy, self.sd, 1)).logpdf(w - x)
        return jnp.where(noisy, log, jnp.where(w == x, 0, -jnp.inf))

    def at_most(self, w: Array, x: Array) -> Array:
        return self.cdf(w - x)

    def at_least(self, w: Array, x: Array) -> Array:
        return self.cdf(x - w) if self.symmetric else 1 - self.cdf(w - x)

    def locate(self, w: Array) -> Location:
        return Location(w if self.symmetric else w - self.mean, self.sd)

    def size(self) -> dict[str, Any]:
        return {"sd": self.sd}

    @property
    def additive(self) -> bool:
        return True

    @property
    def informative(self) -> Any:
        return self.sd != jnp.inf

    @property
    def valid(self) -> Any:
        return self.sd >= 0

    def cf(self, t: Any) -> Array:
        """The characteristic function E exp(itU). Like all these methods, it broadcasts with sd."""
        return self.standard_cf(jnp.asarray(numbers(t, "t")) * self.sd)

    def logpdf(self, u: Any) -> Array:
        """The log density of U, where sd is positive."""
        return self.standard_logpdf(jnp.asarray(numbers(u, "u", self._unit)) / self.sd) - jnp.log(
            self.sd
        )

    def pdf(self, u: Any) -> Array:
        """The density of U, where sd is positive."""
        return jnp.exp(self.logpdf(u))

    def cdf(self, u: Any) -> Array:
        """The distribution function of U."""
        u, noisy = jnp.asarray(numbers(u, "u", self._unit)), self.sd > 0
        return jnp.where(noisy, self.standard_cdf(u / jnp.where(noisy, self.sd, 1)), u >= 0)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random errors. With one sd a row, rows run along the last axis."""
        shape = jnp.broadcast_shapes(tuple(np.atleast_1d(shape).astype(int)), jnp.shape(self.sd))
        return self.sd * self.standard_sample(key, shape).astype(self._dtype)

    @property
    def mean(self) -> Any:
        """The bias E U."""
        if self.symmetric:
            return 0.0
        t = jnp.asarray(1e-3, self._dtype)
        return self.sd * (jnp.angle(self.standard_cf(t)) / t).astype(self._dtype)

    def single(self) -> "Noise":
        """The law of one measurement's error, where a row may be the mean of several."""
        return self

    def checked(self, check: Check) -> Check:
        """Add any failure of the law's parameters, other than sd, to `check`."""
        one = self.standard_cf(jnp.zeros((), self._dtype))
        return check.require(jnp.all(jnp.abs(one - 1) < 1e-4), Status.BAD_NOISE, jnp.size(self.sd))

    def standard_cf(self, t: Array) -> Array:
        """The characteristic function of U / sd."""
        raise NotImplementedError(f"{type(self).__name__} must define standard_cf(t).")

    def standard_logpdf(self, z: Array) -> Array:
        """The log density of U / sd."""
        grid, mass = self._table()
        density = self._interpolate(mass / (grid[1] - grid[0]), z - grid[0])
        # Inversion cannot see the far tails. A thin exponential one keeps likelihoods finite.
        floor = -12 - jnp.abs(z - grid[_POINTS // 2])
        return jnp.logaddexp(jnp.log(jnp.maximum(density, 1e-30)), floor)

    def standard_cdf(self, z: Array) -> Array:
        """The distribution function of U / sd."""
        grid, mass = self._table()
        return self._interpolate(jnp.cumsum(mass, -1) - mass / 2, z - grid[0])

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws of U / sd."""
        grid, mass = self._table()
        uniform = jax.random.uniform(key, shape, self._dtype)
        return jnp.interp(uniform, jnp.cumsum(mass) - mass / 2, grid)

    def standard_zero(self) -> Any:
        """The first positive zero of `standard_cf`, or a little less. Infinite if it has none."""
        t = jnp.linspace(0, 32, 4097, dtype=self._dtype)
        size = jnp.abs(self.standard_cf(t))
        left, middle, right = size[:-2], size[1:-1], size[2:]
        # Where the curve crosses or touches 0, a dip is deeper than its own height.
        zero = (middle < left) & (middle <= right) & (middle <= 0.6 * (left + right - 2 * middle))
        return jnp.min(jnp.where(zero & (right > 0), t[:-2], jnp.inf))

    @property
    def _dtype(self) -> Any:
        return jnp.result_type(self.sd, float)

    def _table(self) -> tuple[Array, Array]:
        """A grid of U / sd and the probability of each point."""
        step = 2 * _REACH / _POINTS
        centre = jax.lax.stop_gradient(self.replace(sd=jnp.ones((), self._dtype)).mean)
        t = (2 * np.pi * np.fft.rfftfreq(_POINTS, step)).astype(self._dtype)
        # Blurring by a cell and a half stops a jump in the density from ringing.
        spectrum = self.standard_cf(jnp.asarray(t)) * jnp.exp(
            -1j * t * centre - 0.5 * (1.5 * step * t) ** 2
        )
        grid = centre + step * jnp.arange(-_POINTS // 2, _POINTS // 2, dtype=self._dtype)
        mass = jnp.maximum(jnp.fft.fftshift(jnp.fft.irfft(spectrum.conj())), 0)
        return grid, mass / mass.sum()

    def _interpolate(self, table: Array, distance: Array) -> Array:
        position = jnp.clip(distance * (_POINTS / (2 * _REACH)), 0, _POINTS - 1)
        index, offset = cell_of(position, _POINTS - 1)
        return table[index] * (1 - offset) + table[index + 1] * offset
