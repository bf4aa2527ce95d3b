"""Treating rounding as a part of the error, where the stated error is too small to hide it.

Rounded rows look like a few exact values of X. By putting a spike at each, a fit would gain about

    G = n |φ_U(2π / step)|

in log-likelihood. Where that is large, the rows get normal errors of variance step² log(G) / 23,
which blur the lattice enough. The error law keeps its family, and its variance grows by that much,
and by step² / 12 for the rounding.
"""

import math
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.status import concrete
from jdeconv._rows.rows import CHUNK, Chunk, Rows

# So many rows of each chunk are enough to see a lattice.
_LOOK = 1024
_LEAST_GAIN = 10


def unrounded(sample: Rows) -> Rows:
    """The same rows, unless their rounding would show through the error."""
    step, gain = _lattice(sample)
    known = concrete(step)
    return sample if known is not None and not np.asarray(known) else _blurred(sample, step, gain)


@jax.jit
def _lattice(sample: Rows) -> tuple[Array, Array]:
    """The step of a lattice that shows, or else 0, and G."""

    def visit(rows: Chunk) -> tuple[Array, Array]:
        every = -(-len(rows.w) // _LOOK)
        present, sd = rows.present[::every], jnp.broadcast_to(rows.noise.sd, rows.w.shape)[::every]
        gaps = jnp.diff(jnp.sort(jnp.where(present, rows.w[::every], jnp.nan)))
        step = jnp.min(jnp.where(gaps > 0, gaps, jnp.inf))
        ties, apart = jnp.sum(gaps == 0), jnp.sum(gaps > 0)
        steps = jnp.sum((gaps > 0) & (gaps < 1.05 * step))
        lattice = (steps > 2) & (2 * steps > apart) & (4 * ties > apart)
        passed = jnp.mean(jnp.abs(rows.noise.replace(sd=sd).cf(2 * math.pi / step)), where=present)
        # A chunk with hardly any distinct values has no say.
        found = jnp.where(apart < 3, jnp.inf, jnp.stack([lattice * step, passed]))
        return found, rows.present.sum(dtype=jnp.int32)

    start = jnp.full(2, jnp.inf, sample.dtype), jnp.int32(0)
    (step, passed), count = jax.lax.stop_gradient(sample).fold(
        visit, lambda a, b: (jnp.minimum(a[0], b[0]), a[1] + b[1]), start, 8 * CHUNK
    )
    gain = passed * count
    shows = (step < jnp.inf) & (gain > _LEAST_GAIN)
    return jnp.where(shows, step, 0), jnp.where(shows, gain, 1)


@jax.jit
def _blurred(sample: Rows, step: Array, gain: Array) -> Rows:
    # Normal quantiles in the order of the golden ratio are spread more evenly than random draws.
    shares = (np.arange(1, 4182) * 2584 % 4181 + 0.5) / 4181
    draws = jnp.resize(np.array([*map(NormalDist().inv_cdf, shares)], step.dtype), sample.w.shape)
    sd, added = sample.noise.sd, jnp.log(gain) / 23
    widens = (step > 0) & (sd >= 0) & (sd < jnp.inf)
    wider = jnp.sqrt(jnp.where(widens, sd, 1) ** 2 + step**2 * (added + 1 / 12))
    noise = sample.noise.replace(sd=jnp.where(widens, wider, sd))
    bias = jnp.where(widens, noise.mean - sample.noise.mean, 0)
    return sample.replace(w=sample.w + step * jnp.sqrt(added) * draws + bias, noise=noise)
