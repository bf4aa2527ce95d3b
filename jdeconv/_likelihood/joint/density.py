"""The joint density of 2 to 10 variables, each row with its own error covariance.

    X ~ Σ π_k N(m_k, V_k),    so that    W_i ~ Σ π_k N(m_k, V_k + S_i)

This is the model of extreme deconvolution (Bovy, Hogg and Roweis 2011). Here a prior keeps the
components from collapsing, the mixture is grown by splits, and its size is the one with the best
penalised likelihood.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jdeconv._base.compilation import compiled, may_need, overlapped
from jdeconv._base.containers import CHUNK, numbers, whole
from jdeconv._base.isolation import isolated
from jdeconv._base.metadata import unit_of
from jdeconv._base.status import Check, Status, explain
from jdeconv._base.tracing import concrete, is_known, untransformed
from jdeconv._laws.multivariate import MultivariateNormal, is_covariance
from jdeconv._likelihood.joint.blocks import Blocks, spread_of
from jdeconv._likelihood.joint.fit import JointDensity
from jdeconv._likelihood.joint.growth import Growth, grow
from jdeconv._likelihood.joint.mode import Problem, polished
from jdeconv._likelihood.joint.prior import Tuning
from jdeconv._rows.vectors import Vectors, read_vectors
from jdeconv._summary.plan import Plan, planned

MOST_VARIABLES = 10
# The Hessian is dense, so there is a limit to the parameters: by default, and if a size is given.
_USUAL_PARAMETERS, _MOST_PARAMETERS = 1100, 4400
_CAPACITIES = (4, 8, 16, 32)


def joint_density(
    w: Any,
    noise: Any,
    weights: Any = None,
    counts: Any = None,
    components: int | None = None,
    tuned: Tuning | None = None,
    **univariate: Any,
) -> JointDensity:
    """`density` for several variables. The `univariate` options must all be None."""
    if given := [name for name, value in univariate.items() if value is not None]:
        raise TypeError(f"With MultivariateNormal errors, density does not take {given[0]}=.")
    if not isinstance(noise, MultivariateNormal):
        raise TypeError("components= is for several variables, with MultivariateNormal errors.")
    rows, d = _shape(w)
    each = (d + 1) * (d + 2) // 2
    if components is None:
        wanted, largest = 0, max(c for c in _CAPACITIES if c * each <= _USUAL_PARAMETERS)
        # Counts can stand for any number of rows.
        largest = largest if counts is not None else min(largest, int(_most(rows, np)))
    else:
        wanted = largest = whole(components, "components", 1, min(_MOST_PARAMETERS // each, rows))
    data, tuned = read_vectors(w, noise, weights, counts), tuned or Tuning()
    if not is_known(data, tuned):
        return _traced(data, tuned, wanted, largest)

    def attempt(_: Plan, data: Vectors, tuned: Tuning) -> JointDensity:
        return _fitted(data, tuned, wanted=wanted, largest=largest)

    return planned(attempt, Plan(0), None, _shared_out(data), tuned)


@jax.jit(static_argnums=(2, 3))
def _traced(data: Vectors, tuned: Tuning, wanted: int, largest: int) -> JointDensity:
    """Searches differ so much in their length that a CPU takes a batch one fit at a time."""
    return isolated(partial(_fitted, wanted=wanted, largest=largest), data, tuned, batch=1)


def _shape(w: Any) -> tuple[int, ...]:
    shape = numbers(w, "w", unit_of(w)).shape
    if len(shape) != 2 or shape[1] < 2:
        raise ValueError(
            f"With MultivariateNormal errors, w must have shape (n, d), but has shape {shape}. For "
            "one variable, use jd.noise.Normal(sd=). Use jax.vmap for a batch of samples."
        )
    if shape[1] > MOST_VARIABLES:
        raise ValueError(
            f"w has {shape[1]} columns, and the limit is {MOST_VARIABLES} variables. Rows run "
            "along the first axis."
        )
    if shape[0] <= shape[1]:
        raise ValueError(explain(Status.TOO_FEW_ROWS, shape[0], shape[1] + 1))
    return shape


def _most(rows: Any, xp: Any = jnp) -> Any:
    """The largest size worth trying. The fraction keeps rounding from deciding it."""
    return xp.maximum(xp.floor(xp.sqrt(rows + 0.3) / 2), 4)


def _shared_out(data: Vectors) -> Vectors:
    """Many rows that a plain call holds on one device, split over all of them."""
    devices, length = jax.local_devices(), len(data.w)
    if not untransformed() or data.devices > 1 or len(devices) == 1 or length <= CHUNK:
        return data
    devices = devices[: max(k for k in range(1, len(devices) + 1) if length % k == 0)]
    mesh = Mesh(np.array(devices), ("rows",))

    def placed(leaf: Array) -> Array:
        split = PartitionSpec("rows") if leaf.shape[:1] == (length,) else PartitionSpec()
        return jax.device_put(leaf, NamedSharding(mesh, split))

    return jax.tree.map(placed, data).replace(devices=len(devices))


@overlapped("wanted", "largest")
def _fitted(data: Vectors, tuned: Tuning, wanted: int, largest: int) -> JointDensity:
    check, problem, state, most, *frame = _prepared(data, tuned, wanted, largest)
    if check.ends_the_call:
        check.raise_if_failed()
    fixed, state, most = jax.lax.stop_gradient((problem, state, most))
    # While the steps are only being found, a plain call's first round stands for all of them.
    rehearsing = not is_known(state) and not may_need(state.finished)
    for capacity in _capacities(len(data.w), largest, is_known(state) or rehearsing):
        state = grow(fixed, state, wanted, most, capacity)
        if rehearsing or concrete(state.finished):
            break
    return _finished(check, problem, state, wanted, data.offset, *frame)


def _capacities(rows: int, largest: int, known: bool) -> list[int]:
    """Each is compiled, and costs as much as if it were full. So few rows get few of them."""
    top = next((c for c in _CAPACITIES if c >= largest), 8 * math.ceil(largest / 8))
    least = 4 if rows > CHUNK else 8 if known or rows > 2048 else top
    return [c for c in _CAPACITIES if least <= c < top] + [top]


@compiled()
def _prepared(data: Vectors, tuned: Tuning, wanted: int, largest: int) -> tuple[Any, ...]:
    """The problem in units of each variable's spread, and the start of the search."""
    rows = Blocks.of(data)
    spread, (d,), eps = spread_of(rows), data.offset.shape, jnp.finfo(data.w.dtype).eps
    centre, unit = jax.lax.stop_gradient((spread.centre, jnp.sqrt(jnp.diag(spread.cov))))
    spread = spread._replace(
        centre=(spread.centre - centre) / unit, cov=spread.cov / unit / unit[:, None]
    )
    count, j = jnp.sum(data.weights > 0), jnp.argmax(jnp.abs(centre) / unit)
    check = data.check.require(count > d, Status.TOO_FEW_ROWS, count, d + 1)
    precise = ~(jnp.abs(centre[j]) * eps > unit[j] / 8)
    check = check.require(precise, Status.OFFSET_TOO_LARGE, centre[j], unit[j])
    check = check.require(is_covariance(spread.cov, least=6 * eps), Status.DEGENERATE)
    tuned = jax.tree.map(lambda x: jnp.asarray(x, unit.dtype), tuned)
    problem = Problem(rows.standardised(centre, unit), spread, tuned)
    state = Growth.start(problem, wanted)._replace(finished=~check.ok)
    most = jnp.minimum(_most(data.size), (data.size + 0.3) / (4 * (d + 1)))
    most = jnp.minimum(most, largest).astype(jnp.int32)
    return check, problem, state, most, centre, unit


@compiled()
def _finished(
    check: Check,
    problem: Problem,
    state: Growth,
    wanted: int,
    offset: Array,
    centre: Array,
    unit: Array,
) -> JointDensity:
    best = state.best
    mixture = polished(problem, best.mixture, state.hessian, state.damping)
    found = jnp.isfinite(best.score + mixture.covariances.sum())
    # A search that failed may have shown that all those that converged are far too small.
    unbeaten = best.score < state.parent.score + 10 + 0.01 * problem.rows.size
    found &= jnp.where(wanted == 0, unbeaten, mixture.size == wanted)
    check = check.require(found, Status.NOT_CONVERGED)
    used, origin = mixture.used[1:], offset + centre
    shares = jax.nn.softmax(mixture.log_masses[1:], where=used)
    # The largest component comes first, and stands in for those that are not in use.
    order = jnp.argsort(-shares)
    slots = 1 + jnp.where(used, order, order[0])
    means = mixture.means[slots] * unit + (centre - (origin - offset))
    covariances = mixture.covariances[slots] * unit * unit[:, None]
    fields = means, shares[order], covariances, best.freedom
    return JointDensity(check, origin, *map(check.mask, fields))
