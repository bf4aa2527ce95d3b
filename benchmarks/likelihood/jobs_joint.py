"""Speed jobs for the joint density, on four clusters in three variables."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jdeconv as jd
from benchmarks.harness import Job
from benchmarks.likelihood import clouds
from jdeconv._base.compilation import compiled
from jdeconv._likelihood.joint.blocks import Blocks
from jdeconv._likelihood.joint.components import Components
from jdeconv._likelihood.joint.evidence import sums
from jdeconv._rows.vectors import read_vectors


@functools.cache
def catalogue(n: int) -> tuple[Any, Any]:
    w, cov, _ = clouds.draw(clouds.Cell(0, clouds.clusters, 0.3, n), 0)
    return w, jd.noise.MultivariateNormal(cov)


def default_fit(n: int) -> Any:
    return jd.density(*catalogue(n))


def shrunken(n: int) -> Any:
    return default_fit(n).posterior(*catalogue(n)).mean()


@functools.cache
def one_pass(n: int, curvature: bool) -> Callable[[], Any]:
    """One pass with 8 components. Without `curvature`, it gives all that a step of EM needs."""
    rows = jax.jit(Blocks.of)(data := read_vectors(*catalogue(n))).replace(skips=True)
    roots = jnp.tile(jnp.eye(3), (9, 1, 1))
    mixture = Components(jnp.zeros(9), data.w[:9], roots, jnp.int32(8))
    return functools.partial(compiled("curvature")(sums), rows, mixture, roots, curvature)


JOBS = [
    Job("joint density", 1000, lambda d: default_fit(len(d.w))),
    Job("joint density", 10**5, lambda d: default_fit(len(d.w))),
    Job("joint density and posterior means", 10**5, lambda d: shrunken(len(d.w))),
    Job("joint density, likelihood and gradient", 10**5, lambda d: one_pass(len(d.w), False)()),
    Job("joint density, the same with its Hessian", 10**5, lambda d: one_pass(len(d.w), True)()),
]
