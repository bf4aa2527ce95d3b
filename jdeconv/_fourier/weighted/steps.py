"""From a problem to its ridge and weights: the steps that every dimension shares."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Check, Status
from jdeconv._base.tracing import is_traced
from jdeconv._fourier.smoothing import Selector, smoothing_option
from jdeconv._fourier.weighted.problem import WeightsProblem
from jdeconv._fourier.weighted.ridge import cross_validation
from jdeconv._optim.simplex import solve
from jdeconv._optim.tune import minimise


class Options(Pytree):
    """The user's choices. With no ridge, the result is the criterion for one."""

    bandwidth: Any
    ridge: Any
    key: Array | None
    absolute: bool = static()
    optimizer: optax.GradientTransformation | None = static()

    def converted(self, bandwidth: Any, dtype: Any) -> Self:
        """With this bandwidth, and with the ridge as a selector or a number of this precision."""
        if self.ridge is None:
            return self.replace(bandwidth=bandwidth)
        ridge = smoothing_option(self.ridge, "ridge", ["cv"], dtype)
        return self.replace(bandwidth=bandwidth, ridge=ridge)

    @property
    def cross_validates(self) -> bool:
        return self.ridge is None or isinstance(self.ridge, Selector)


def best_ridge(folds: WeightsProblem) -> tuple[Array, Check]:
    """The ridge that cross-validation chooses, times the problem's `unit`, and any failure."""
    # In the data's units, a ridge in six dimensions could overflow.
    tuned = minimise(cross_validation(folds.replace(unit=jnp.ones_like(folds.unit))))
    return tuned.bandwidth, tuned.check


def optimum(
    whole: WeightsProblem, best: tuple[Array, Check] | None, options: Options
) -> tuple[Array, Array, Check]:
    """The ridge, the optimal p at each atom of the `whole` problem, and any failure."""
    check, ridge = whole.check, options.ridge
    if best is None:
        scaled = ridge * whole.unit
        check = check.require_positive(ridge)
    else:
        scaled, check = best[0], check.then(best[1])
        ridge = scaled / whole.unit

    program = whole.program(jnp.ones_like(whole.mass[:, 0]))
    smallest = 1e-3 * jnp.finfo(scaled.dtype).eps * program.diagonal * whole.size**2
    figures = ridge, 1.001 * smallest / whole.unit
    check = check.require(scaled >= smallest, Status.RIDGE_TOO_SMALL, *figures)
    # Far beyond the diagonal, a larger penalty changes nothing and could overflow.
    penalty = check.mask(jnp.minimum(scaled / whole.size**2, 1e12))
    solution = solve(program, penalty, program.metric(whole.rank), optimizer=options.optimizer)
    return ridge, solution.probabilities, check.require(solution.converged, Status.NOT_CONVERGED)


def unpadded(result: Any, rows: int) -> Any:
    """A fit with one weight for each of the user's rows."""
    weights = getattr(result, "weights", None)
    if weights is None or len(weights) == rows:
        return result
    if is_traced(weights) or any(device.platform != "cpu" for device in weights.devices()):
        return result.replace(weights=weights[:rows])
    # On a CPU, the host's view is no copy, and spares compiling a slice for each n.
    cut = jax.device_put(np.asarray(weights)[:rows])
    return result.replace(weights=cut)


def any_rows(method: Callable[..., Any]) -> Any:
    """Hide `weights` from a compiled method, so that it serves fits of any number of rows."""
    return lambda fit, *arguments: method(fit.replace(weights=None), *arguments)
