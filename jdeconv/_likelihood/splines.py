"""Cubic splines on a mesh, and the parts from which their penalties are built."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.splines import bspline_pieces
from jdeconv._likelihood.mesh import Mesh


@functools.cache
def basis(nodes: int, stride: int, dtype: Any) -> np.ndarray:
    """The cubic B-splines with a knot at every `stride`-th node, evaluated at the nodes."""
    cells = (nodes - 1) // stride
    position = np.arange(nodes) / stride
    first = np.minimum(position.astype(int), cells - 1)
    values = np.zeros((nodes, cells + 3), dtype)
    taps = np.vander(position - first, 4, increasing=True) @ bspline_pieces(4, float)
    np.put_along_axis(values, first[:, None] + np.arange(4), taps, 1)
    return values


class Derivative(NamedTuple):
    """Divided differences of a spline's coefficients, and the length that each stands for."""

    rows: Array
    spans: Array

    def roughness(self) -> Array:
        """The rows whose sum of squares is the integral of the squared derivative."""
        return self.rows * jnp.sqrt(self.spans)[:, None]

    def mean(self, weights: Array) -> Array:
        """The derivative's average, given a weight for each coefficient."""
        size = len(self.rows)
        weights = weights[:size] + weights[-size:]
        return matmul(weights, self.rows) / weights.sum()


def derivatives(mesh: Mesh, stride: int, longest: Array) -> list[Derivative]:
    """Those of orders 0 to 3, for a knot at every `stride`-th node, in units of the mesh's scale.

    Stretches between knots are shortened to `longest` times the usual one, so that the penalty does
    not ask one polynomial to carry on across a gap or a far tail.
    """
    steps = jnp.pad(jnp.diff(mesh.nodes[::stride]), 1, mode="edge") / mesh.scale
    longest = longest / jnp.mean(1 / steps)
    steps = longest * jnp.tanh(steps / longest)
    identity = jnp.eye(len(steps) + 1, dtype=steps.dtype)
    orders = [Derivative(identity, jnp.pad(steps, (1, 0), mode="edge"))]
    for order in (1, 2, 3):
        spans = jnp.mean(jnp.stack([steps[i:][: len(steps) + 1 - order] for i in range(order)]), 0)
        orders.append(Derivative(jnp.diff(orders[-1].rows, axis=0) / spans[:, None], spans))
    return orders


@functools.cache
def bumps(size: int, length: float, dtype: Any) -> np.ndarray:
    """A root of the covariance of a smooth random curve: the leading modes of a Matérn 3/2."""
    places = np.linspace(0, np.sqrt(3) / length, size)
    distance = np.abs(places[:, None] - places)
    values, vectors = np.linalg.eigh((1 + distance) * np.exp(-distance))
    return (vectors[:, -15:] * np.sqrt(values[-15:])).astype(dtype)
