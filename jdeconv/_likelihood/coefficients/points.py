"""Each row's points for X, and the likelihood of its w at them. Nothing here knows the response.

A row has a window: about the mean and sd of X given w and the covariates. The trapezoid rule on
sinh-spaced points in it is accurate whether the error is far wider than X, or is 0. A response
that is narrower still moves the window by a normal `Hint`.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import is_double
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.roots import with_slope
from jdeconv._laws.families import Normal
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.coefficients.shape import NORMAL_SD, log_base
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.posteriors.row import EXACT

# The points reach 7.5 sds. Their spacing is in proportion to √(_KNEE² + distance²).
_REACH, _KNEE = 7.5, 2.5
# An error this many times the scale of X would lose X's digits if points were measured from w.
_VAGUE = 30


class Hint(NamedTuple):
    """A factor of about exp(pull x − precision x² / 2) in each row."""

    pull: Any = 0.0
    precision: Any = 0.0


class Points(NamedTuple):
    """Of shape (points, rows): X in standard units, X on the scale of its model, log weights."""

    x: Array
    t: Array
    log: Array


class Places(Pytree):
    """Columns: each row's w and law, and on the scale t its `Location` and its window."""

    w: Array
    fields: dict[str, Array]
    centre: Array
    width: Array
    side: Array
    #: The window's middle is origin + shift, so that a narrow one keeps its digits.
    origin: Any = None
    shift: Any = None
    sd: Any = None
    #: The share of a step by which the row's points are moved along.
    phase: Any = None


class Link(Pytree):
    """t is X, or where X has bounds its logarithm or logit, in standard `units`."""

    units: Units
    support: tuple[float, float] = static()

    @property
    def linear(self) -> bool:
        return not np.isfinite(self.support).any()

    def __call__(self, x: Array) -> Array:
        low, high = self.support
        above = jnp.log(x - low) if low > -math.inf else 0
        below = jnp.log(high - x) if high < math.inf else 0
        return self.units.place(x if self.linear else above - below)  # type: ignore[arg-type]

    def inverse(self, t: Array) -> Array:
        (low, high), t = self.support, t * self.units.unit + self.units.home
        if self.linear:
            return t
        if math.isfinite(high - low):
            most = 30 if is_double(t.dtype) else 15
            return low + (high - low) * jax.nn.sigmoid(jnp.clip(t, -40, most))
        t = jnp.clip(t, self.units.home - 20, self.units.home + 20)
        return low + jnp.exp(t) if low > -math.inf else high - jnp.exp(-t)


class Measured(Pytree):
    """The error ignored: `places` is one column, and it is X."""

    def points(self, places: Array, hint: Hint) -> Points:
        return Points(places[None], places[None], jnp.zeros_like(places)[None])


class Observed(Pytree):
    """X seen through an observation, whose columns are in the `Places`."""

    law: Any
    link: Link
    #: The standard units of X.
    units: Units
    #: Always 0. A derivative in it is one in the log sd of an additive error.
    stretch: Array

    def points(self, places: Places, hint: Hint) -> Points:
        fixed, at, hint = jax.lax.stop_gradient((self, places, hint))
        shift, sd = at.shift, at.sd
        for _ in range(1 if self.link.linear else 6):
            x, rate = with_slope(fixed.standard, at.origin + shift)
            sd = jax.lax.rsqrt(at.sd**-2 + hint.precision * rate**2)
            move = sd**2 * ((hint.pull - hint.precision * x) * rate + (at.shift - shift) / at.sd**2)
            shift += move if self.link.linear else jnp.clip(move, -2 * at.sd, 2 * at.sd)
        # The rule converges slowly past a kink or a jump, and equal counts all share its errors.
        u, spans = _rule(at.phase, 1 if isinstance(self.law, Normal) else 3)
        offsets, log = shift + sd * u, jnp.log(spans * (sd / at.sd))
        if not isinstance(self.law, Noise):
            # Points crowd towards a limit, where a sharp likelihood ends as a step.
            edge, soft = at.centre - at.origin - 8 * at.side * at.width, sd / 2
            depth = at.side * (offsets - edge) / soft
            crowded = edge + at.side * soft * jax.nn.softplus(depth)
            offsets = jnp.where(at.side == 0, offsets, crowded)
            log += jnp.where(at.side == 0, 0, jax.nn.log_sigmoid(depth))
        t, likelihood = self._likelihood(places, offsets)
        return Points(self.standard(t), t, log + likelihood)

    def recorded(self, places: Places, mean: Array, sd: Array) -> Points:
        """Points for X before w is seen, weighted by the chance that the row is recorded."""
        u, spans = _rule(places.phase, 3)
        t, sd = jax.lax.stop_gradient((mean + 1.5 * sd * u, sd))
        chance = self.law.with_columns(places.fields).selection(self.link.inverse(t))
        return Points(self.standard(t), t, jnp.log(spans * sd) + jnp.log(chance + 1e-20))

    def standard(self, t: Array) -> Array:
        """X in its standard units."""
        return t if self.link.linear else self.units.place(self.link.inverse(t))

    def window(self, places: Places, mean: Array, sd: Array) -> tuple[Array, ...]:
        """Each row's origin, shift, sd and phase, if its t has about this mean and sd."""
        fixed, at, mean, sd = jax.lax.stop_gradient((self, places, mean, sd))
        at = at.replace(origin=jnp.where(at.width < _VAGUE, at.centre, mean))
        # One rule about w and one about the mean share the line, each where it is the finer.
        width = jnp.where(at.side == 0, at.width, jnp.hypot(at.width, sd / 2))
        rules = (at.centre - at.origin, width), (mean - at.origin, sd)
        u = _rule(jnp.zeros_like(sd[:1]), 0.5)[0]
        offsets = jnp.concatenate([middle + size * u for middle, size in rules])
        fineness = sum(jax.lax.rsqrt((_KNEE * size) ** 2 + (offsets - c) ** 2) for c, size in rules)
        t, log = fixed._likelihood(at, offsets)
        shares = jax.nn.softmax(log + log_base(NORMAL_SD * (t - mean) / sd) - jnp.log(fineness), 0)
        shift = jnp.sum(shares * offsets, 0)
        variance = jnp.sum(shares * (offsets - shift) ** 2, 0) + jnp.minimum(width, sd) ** 2 / 50
        # If all rows had the same points, f could gain by forming a spike on one of them, and a
        # kink in the error's density would bias them all alike. A whole step changes nothing.
        phase = 4 * (at.centre - mean) / jnp.hypot(at.width, sd)
        phase -= jnp.round(phase)
        return at.origin, shift, jnp.sqrt(variance), phase

    def _likelihood(self, places: Places, offsets: Array) -> tuple[Array, Array]:
        """The points origin + offsets, and log p(w | x) at them, up to a term for each row.

        In derivatives the points move with w and with the error's size. So exact rows have
        derivatives, and no point crosses a kink in the error's density.
        """
        law, carried = self.law.with_columns(places.fields), places.width < _VAGUE
        error = (places.centre - places.origin - offsets) / places.width
        t, fixed = places.origin + offsets, jax.lax.stop_gradient(error)
        if isinstance(law, Noise):
            moved = places.centre - fixed * places.width * jnp.exp(self.stretch)
            t += jnp.where(carried, moved - jax.lax.stop_gradient(moved), 0)
            bias = law.replace(sd=jnp.ones_like(self.stretch)).mean
            log = law.standard_logpdf(jnp.where(carried, fixed, error) + bias)
        else:
            t += jnp.where(carried, places.centre - jax.lax.stop_gradient(places.centre), 0)
            log = law.log_prob(places.w, self.link.inverse(t))
            grain = 1e3 * jnp.finfo(t.dtype).eps * (1 + jnp.abs(places.centre)) + EXACT
            log = jnp.where((places.width <= grain) & (places.side == 0), -(fixed**2) / 2, log)
        # If no point can give this w, the least impossible one takes all the mass.
        return t, jnp.where(log > -jnp.inf, log, -50 - jnp.abs(fixed))


def _rule(phase: Array, fineness: float = 1) -> tuple[Array, Array]:
    """Each row's points in standard deviations, and the lengths that they stand for."""
    count, end = int(fineness * (48 if is_double(phase.dtype) else 24)), math.asinh(_REACH / _KNEE)
    steps, step = np.linspace(-end, end, count, retstep=True)
    rising = np.exp(steps).astype(phase.dtype)[:, None] * jnp.exp(float(step) * phase)
    return _KNEE / 2 * (rising - 1 / rising), _KNEE / 2 * float(step) * (rising + 1 / rising)
