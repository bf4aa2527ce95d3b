"""The prior of a normal mixture, which has no units and no preferred axes.

Each covariance V is drawn towards a common one, Ψ, which is fitted too. With t and g the arithmetic
and geometric means of the eigenvalues of V⁻¹Ψ, a component's penalty is d/2 times

    shape × log(t / g)  +  volume × (t − 1 − log t).

Equal weights would give an inverse Wishart prior. A weak one on the volume lets heavy tails have
wide components, and the first term levels off for a shape that is plainly different. A Wishart
prior about the spread of W keeps Ψ from collapsing. The weights are in rows, so the data soon
outweigh them.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._likelihood.joint.blocks import Spread
from jdeconv._likelihood.joint.components import Components, exponential, unpacked

# The rows that the prior gives to each component. More would inflate the tails, and so `cov()`.
_ROWS = 3.0


class Tuning(NamedTuple):
    """The constants that `benchmarks/likelihood/joint_tune.py` sets."""

    #: The weight on the shape for three variables, and its factor when their number doubles.
    shape: Any = 6.25
    shape_growth: Any = 11.56
    #: Beyond this much for each of its parameters, the penalty on a shape grows as a logarithm.
    tolerance: Any = 3.0
    volume: Any = 2.0
    #: The weight of the prior on Ψ is 1 for one component. This is added once there are several,
    #: and the next for each further one.
    anchor: Any = 12.0
    anchor_each: Any = 2.0
    #: What an effective parameter must gain in log-likelihood at 500 rows, and its factor for ten
    #: times as many.
    price: Any = 1.7
    price_growth: Any = 1.2


def penalty(
    mixture: Components, roots: Array, inverses: Array, spread: Spread, size: Array, tuned: Tuning
) -> tuple[Any, tuple[Array, ...]]:
    """One component's penalty as a function of its move and Ψ's, and its other arguments."""
    d, dtype = roots.shape[-1], roots.dtype
    overall = whitening(spread.cov * (1 + 16 * jnp.finfo(dtype).eps * np.eye(d, dtype=dtype)))
    anchored, log_roots = matmul(overall, roots), jnp.log(jnp.diagonal(roots, 0, 1, 2)).mean(1)
    # The growth was set on two to five variables. Beyond, the weight is in proportion to them.
    shape = tuned.shape * tuned.shape_growth ** math.log2(min(d, 5) / 3) * max(d / 5, 1)
    count = mixture.size.astype(dtype)
    anchor = (1 + tuned.anchor * (count > 1) + tuned.anchor_each * (count - 1)) / count

    def one(moves: Array, log_mass: Array, mean: Array, inverse: Array, *frame: Array) -> Array:
        (a, _), (b, _), (own, common) = unpacked(moves)
        root, against_common, log_root = frame
        precision, relative = exponential(-own), matmul(inverse, roots[0])
        t = jnp.sum(precision * _sandwich(relative, exponential(common))) / d
        log_g = 2 * (log_roots[0] - log_root) + jnp.trace(common - own) / d
        knee = tuned.tolerance * (d + 1)
        terms = knee * jnp.log1p(shape * (jnp.log(t) - log_g) / knee)
        terms += tuned.volume * (t - 1 - jnp.log(t))
        # A component that spans a few remote rows must not be too thin for float32.
        width = jnp.sum(exponential(-common) * _sandwich(against_common, exponential(own))) / d
        terms += 1e-3 * t * width

        ratio = jnp.trace(_sandwich(anchored[0], exponential(common))) / d
        log_ratio = 2 * (log_roots[0] + jnp.log(jnp.diag(overall)).mean()) + jnp.trace(common) / d
        terms += anchor * (ratio - 1 - log_ratio)

        # Exact ties have an unbounded likelihood. This stops a component at 1e-4 of the spread, or
        # of its distance from the centre, where float32 can still place it.
        distance = jnp.sum((matmul(overall, mean - spread.centre) + matmul(root, b)) ** 2)
        floor = jnp.sum(precision * _sandwich(inverse, spread.cov)) * (1 + distance)
        # The total mass is free, and this term holds it near 1.
        mass = size * jnp.exp(log_mass + a) - _ROWS * (log_mass + a)
        return d / 2 * terms + (1e-6 + 1e-8 * size) * floor + mass

    arguments = (
        mixture.log_masses,
        mixture.means,
        inverses,
        anchored,
        matmul(inverses[0], roots),
        log_roots,
    )
    return one, jax.tree.map(lambda values: values[1:], arguments)


def _sandwich(outer: Array, inner: Array) -> Array:
    return matmul(matmul(outer, inner), outer.T)
