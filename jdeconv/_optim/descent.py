"""Descent to a minimum that is known to lie in an interval, with any optax optimiser."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jdeconv._base.roots import Scalar, tolerance


def _secant() -> optax.GradientTransformation:
    """Newton's method, with the curvature taken from the last two gradients."""

    def init(u: Any) -> Any:
        return u, jnp.zeros_like(u)

    def update(gradient: Any, state: Any, u: Any = None) -> Any:
        curvature = (gradient - state[1]) / (u - state[0])
        known = (curvature > 0) & jnp.isfinite(curvature)
        # Where the objective is concave, an endless step makes the descent bisect.
        concave = (curvature <= 0) & jnp.isfinite(curvature)
        return -gradient / jnp.where(known, curvature, ~concave), (u, gradient)

    return optax.GradientTransformation(init, update)


SECANT = _secant()


def adapted(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """The optimiser as a loop needs it. Some take only vectors, or change their state's types."""
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be such as optax.adam(0.1), but got {optimizer!r}.")
    inner = optax.with_extra_args_support(optimizer)

    def init(x: Any) -> Any:
        if isinstance(state := inner.init(x.ravel()), optax.LookaheadState):
            raise TypeError("optax.lookahead needs parameters of its own kind. Pass its fast part.")
        return state

    def update(slope: Any, state: Any, x: Any = None, **extra: Any) -> tuple[Any, Any]:
        flat = {"grad": slope.ravel(), "value_fn": lambda v: extra["value_fn"](v.reshape(x.shape))}
        move, new = inner.update(slope.ravel(), state, x.ravel(), **extra | flat)
        new = jax.tree.map(lambda a, like: jnp.asarray(a, jnp.result_type(like)), new, state)
        return move.reshape(x.shape).astype(x.dtype), new

    return optax.GradientTransformationExtraArgs(init, update)


class Descent(NamedTuple):
    """Where a descent stands, within the interval from `low` to `high` that holds the minimum."""

    u: Array
    low: Array
    high: Array
    last_u: Array
    last_gradient: Array
    converged: Array
    steps: Array
    #: Each point visited, with room for the most steps allowed.
    path: Array
    memory: Any

    @classmethod
    def starting(
        cls, u: Array, low: Array, high: Array, optimizer: optax.GradientTransformation, steps: int
    ) -> "Descent":
        unknown, path = jnp.full_like(u, jnp.nan), jnp.zeros(steps, u.dtype)
        progress = jnp.array(False), jnp.int32(0), path
        return cls(u, low, high, unknown, unknown, *progress, adapted(optimizer).init(u))

    @property
    def running(self) -> Array:
        return ~self.converged & (self.steps < len(self.path)) & ~jnp.isnan(self.u)

    @property
    def visited(self) -> Array:
        """The path, padded with its last point."""
        return jnp.where(jnp.arange(len(self.path)) < self.steps, self.path, self.u)

    def advanced(
        self,
        value: Array,
        gradient: Array,
        objective: Scalar,
        optimizer: optax.GradientTransformation,
    ) -> "Descent":
        """One step, given the value and gradient at u of an objective with a curvature near 1.

        Each gradient narrows the interval, and a step that would leave it goes to its middle, so
        that no optimiser can jump to another basin.
        """
        u, tol = self.u, tolerance(self.u.dtype)
        low, high = jnp.where(gradient > 0, self.low, u), jnp.where(gradient > 0, u, self.high)
        remaining = gradient * (u - self.last_u) / (gradient - self.last_gradient)
        close = (jnp.abs(remaining) < tol) & (u != self.last_u)
        converged = close | (jnp.abs(gradient) < tol / 20) | (high - low < tol)
        move, memory = adapted(optimizer).update(
            gradient, self.memory, u, value=value, value_fn=objective
        )
        # A line search stalls where rounding hides the fall in value. The gradient still leads on.
        flat = gradient**2 < 1e3 * jnp.finfo(u.dtype).eps * jnp.abs(value)
        new = jnp.where(flat & (u + move == u), u - gradient, u + move)
        new = jnp.where((new >= low) & (new <= high), new, (low + high) / 2)
        new, path = jnp.where(converged, u, new), self.path.at[self.steps].set(u)
        return Descent(new, low, high, u, gradient, converged, self.steps + 1, path, memory)
