"""Choosing a smoothing parameter: a scan for the right basin, then descent."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import scalar, whole
from jdeconv._base.implicit import implicit_root
from jdeconv._base.isolation import isolated
from jdeconv._base.roots import Scalar, with_slope
from jdeconv._base.status import Check, Result, Status
from jdeconv._base.tracing import is_traced
from jdeconv._optim.criterion import Criterion
from jdeconv._optim.descent import SECANT, Descent


class _Own(Criterion):
    """A user's function."""

    function: Callable[[Array], Array]
    points: ClassVar[int] = 256

    def value(self, h: Array) -> Array:
        return jnp.asarray(self.function(h), h.dtype).reshape(())


class Tuned(Result):
    """The outcome of `tune`.

    Attributes:
        bandwidth: The minimiser.
        value: The criterion there.
        scan: The points of the scan.
        scan_values: The criterion at each, or NaN where it cannot be computed.
        path: The points that the optimiser visited, padded with the last to `max_steps`.
        steps: The number of them.
    """

    bandwidth: Array
    value: Array
    scan: Array
    scan_values: Array
    path: Array
    steps: Array


def tune(
    criterion: Criterion | Callable[[Array], Array],
    *,
    optimizer: optax.GradientTransformation = SECANT,
    bounds: tuple[Any, Any] | None = None,
    max_steps: int = 500,
) -> Tuned:
    """Minimise a criterion over a positive parameter h.

    A vmapped scan finds the basin, and `optimizer` descends on log h within it. The criterion is
    scaled to have curvature near 1 there, so step sizes do not depend on its units. The minimiser
    is differentiated implicitly, with respect to anything that the criterion depends on.

    Args:
        criterion: One of `jd.criteria`, or any differentiable function of h.
        optimizer: Any optax optimiser but `lookahead`. The default is the secant method.
        bounds: The range to search. Those in `jd.criteria` know their own, and for another
            function the default is 1e-8 to 1e8.
        max_steps: The number of steps after which the descent has failed, up to 1,000,000.

    >>> import jax.numpy as jnp, jdeconv as jd
    >>> print(f"{jd.tune(lambda h: h**4 + 128 / h).bandwidth:.3f}")
    2.000
    """
    if not callable(criterion):
        raise TypeError(f"criterion must be a function of the bandwidth, but got {criterion!r}.")
    if not isinstance(criterion, Criterion):
        is_leaf = jax.tree_util.all_leaves([criterion])
        function = jax.tree_util.Partial(criterion) if is_leaf else criterion
        criterion = _Own(Check.passed(), (jnp.asarray(1e-8), jnp.asarray(1e8)), function)
    if bounds is not None:
        dtype, unit = criterion.bounds[0].dtype, criterion.check.unit
        low, high = (scalar(bound, "bounds", dtype, unit) for bound in bounds)
        if not is_traced(bounds) and not 0 < low < high < np.inf:
            raise ValueError(f"bounds must satisfy 0 < low < high, but got {bounds}.")
        criterion = criterion.replace(bounds=(low, high))
    max_steps = whole(max_steps, "max_steps", 1, 1_000_000)
    search = functools.partial(
        minimise, optimizer=optimizer, max_steps=max_steps, own_bounds=bounds is None
    )
    # A user's function may close over traced values, which `isolated` could not see.
    tuned = search(criterion) if isinstance(criterion, _Own) else isolated(search, criterion)
    tuned.check.raise_if_failed(tuned)
    return tuned


@compiled("optimizer", "max_steps", "own_bounds")
def minimise(
    criterion: Criterion,
    optimizer: optax.GradientTransformation = SECANT,
    max_steps: int = 60,
    own_bounds: bool = True,
) -> Tuned:
    """`tune` for use inside an estimator: it never raises."""
    low, high = criterion.bounds
    ends = jnp.log(jax.lax.stop_gradient(jnp.stack([low, high])))
    grid = ends[0] + (ends[1] - ends[0]) * np.linspace(0, 1, criterion.points, dtype=ends.dtype)

    def objective(u: Array) -> Array:
        return criterion.value(jnp.exp(u))

    @jax.jit
    def at(u: Array) -> Array:
        """The objective and its slope. The scan, the descent and the root share one trace of it."""
        return jnp.stack(with_slope(objective, u))

    checks = jax.vmap(jax.lax.stop_gradient(criterion).checked)(jnp.exp(grid))

    def search() -> tuple[Array, Any]:
        scan, descent = _search(criterion, objective, at, grid, checks.ok, optimizer, max_steps)
        _, found, at_floor = _basin(scan, criterion.largest)
        flags = jnp.stack([found, at_floor, descent.converged, descent.steps]).astype(grid.dtype)
        return jnp.where(found, descent.u, ends[1]), (flags, scan[0], descent.visited)

    u, (flags, values, path) = implicit_root(lambda u: at(u)[1], search)
    found, at_floor, converged = flags[:3] > 0
    at_floor &= criterion.constrained and own_bounds

    # With no minimum in sight, a part of the range that could not be resolved may hold it.
    coarse = (checks.status == Status.GRID_TOO_COARSE) | (checks.status == Status.OFFSET_TOO_LARGE)
    hidden = Check(checks.record[jnp.argmax(jnp.where(coarse, grid, -jnp.inf))])
    check = criterion.check.then(hidden.only_if(coarse.any() & ~found))
    check = check.require(found | at_floor, Status.AT_EDGE, low, high)
    check = check.require(converged | at_floor, Status.NOT_CONVERGED)
    h = jnp.where(at_floor, low, jnp.exp(u))
    value, steps = criterion.value(h), flags[3].astype(jnp.int32)
    return Tuned(
        check, check.mask(h), check.mask(value), jnp.exp(grid), values, jnp.exp(path), steps
    )


def _search(
    criterion: Criterion,
    objective: Scalar,
    at: Scalar,
    grid: Array,
    usable: Array,
    optimizer: optax.GradientTransformation,
    max_steps: int,
) -> tuple[Array, Descent]:
    """The objective's values and slopes on the grid, and the descent in their basin."""

    def begin(scan: Array) -> tuple[Descent, Array]:
        k, found, _ = _basin(scan, criterion.largest)
        curvature = (scan[1, k + 1] - scan[1, k]) / (grid[1] - grid[0])
        start = jnp.where(found, grid[k] - scan[1, k] / curvature, jnp.nan)
        return Descent.starting(start, grid[k], grid[k + 1], optimizer, max_steps), curvature

    def advance(descent: Descent, curvature: Array, here: Array) -> Descent:
        value, slope = here / curvature
        return descent.advanced(value, slope, lambda u: objective(u) / curvature, optimizer)

    if not criterion.costly:
        scan = jnp.where(usable, jax.vmap(at, out_axes=1)(grid), jnp.nan)
        descent, curvature = begin(scan)
        return scan, jax.lax.while_loop(
            lambda d: d.running, lambda d: advance(d, curvature, at(d.u)), descent
        )

    def step(state: tuple[Array, Array, Descent]) -> tuple[Array, Array, Descent]:
        k, scan, descent = state
        here = at(jnp.where(k < len(grid), grid[k], descent.u))
        scan = jnp.where(usable & (jnp.arange(len(grid)) == k), here[:, None], scan)
        fresh, curvature = begin(scan)
        descent = optax.tree.where(k < len(grid), fresh, advance(descent, curvature, here))
        return k + 1, scan, descent

    scan = jnp.full((2, len(grid)), jnp.nan, grid.dtype)
    first = jnp.int32(0), scan, begin(scan)[0]
    return jax.lax.while_loop(lambda s: (s[0] < len(grid)) | s[2].running, step, first)[1:]


def _basin(scan: Array, largest: bool) -> tuple[Array, Array, Array]:
    """The interval of the scan with the minimum, whether there is one, and whether the first
    point is the minimum instead.

    Basins are found from slopes, which keep their sign where rounding has flattened the values.
    """
    values, slopes = scan
    basins = (slopes[:-1] < 0) & (slopes[1:] >= 0) & jnp.isfinite(slopes[1:] - slopes[:-1])
    if largest:
        k = len(basins) - 1 - jnp.argmax(basins[::-1])
        return k, basins.any(), ~basins.any() & (slopes[0] > 0)
    depths = jnp.where(basins, jnp.minimum(values[:-1], values[1:]), jnp.inf)
    k, lowest = jnp.argmin(depths), jnp.min(depths)
    first = jnp.argmax(jnp.isfinite(slopes))
    at_floor = (slopes[first] > 0) & (values[first] < lowest)
    at_ceiling = (slopes[-1] < 0) & (values[-1] < lowest)
    found = basins.any() & ~at_floor & ~at_ceiling
    return k, found, at_floor & (first == 0) & ~(values[-1] < values[0])
