"""Treating rounding as a part of the error, where the stated error is too small to hide it.

Rounded rows look like a few exact values of X. By putting a spike at each, a fit would gain about

    G = n |φ_U(2π / step)|

in log-likelihood. Where that is large, the rows get normal errors of variance step² log(G) / 23,
which blur the lattice enough. The error law keeps its family, and its variance grows by that much,
and by step² / 12 for the rounding.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from jdeconv._base.status import concrete
from jdeconv._summary.sample import CHUNK, Rows, Sample

# So many rows of each chunk are enough to see a lattice.
_LOOK = 1024
_LEAST_GAIN = 10


def unrounded(sample: Sample) -> Sample:
    """The same rows, unless their rounding would show through the error."""
    step, gain = _lattice(sample)
    known = concrete(step)
    return sample if known is not None and not np.asarray(known) else _blurred(sample, step, gain)


@jax.jit
def _lattice(sample: Sample) -> tuple[Array, Array]:
    """The step of a lattice that shows, or else 0, and G."""

    def visit(rows: Rows) -> Array:
        every = -(-len(rows.w) // _LOOK)
        present, sd = rows.present[::every], jnp.broadcast_to(rows.noise.sd, rows.w.shape)[::every]
        gaps = jnp.diff(jnp.sort(jnp.where(present, rows.w[::every], jnp.nan)))
        step = jnp.min(jnp.where(gaps > 0, gaps, jnp.inf))
        ties, apart = jnp.sum(gaps == 0), jnp.sum(gaps > 0)
        steps = jnp.sum((gaps > 0) & (gaps < 1.05 * step))
        lattice = (steps > 2) & (2 * steps > apart) & (4 * ties > apart)
        passed = jnp.mean(jnp.abs(rows.noise.replace(sd=sd).cf(2 * math.pi / step)), where=present)
        # A chunk with hardly any distinct values has no say.
        return jnp.where(apart < 3, jnp.inf, jnp.stack([lattice * step, passed]))

    fixed = jax.lax.stop_gradient(sample)
    step, passed = fixed.fold(visit, jnp.minimum, jnp.full(2, jnp.inf, sample.dtype), 8 * CHUNK)
    gain = passed * fixed.fold(lambda rows: rows.present.sum(dtype=sample.dtype))
    shows = (step < jnp.inf) & (gain > _LEAST_GAIN)
    return jnp.where(shows, step, 0), jnp.where(shows, gain, 1)


@jax.jit
def _blurred(sample: Sample, step: Array, gain: Array) -> Sample:
    # Multiples of the golden ratio are spread more evenly than random draws.
    turns = jnp.arange(1, len(sample.w) + 1, dtype=jnp.uint32) * np.uint32(2654435769)
    draws = ndtri(((turns >> 10).astype(step.dtype) + 0.5) / 2.0**22)
    sd, added = sample.noise.sd, jnp.log(gain) / 23
    widens = (step > 0) & (sd >= 0) & (sd < jnp.inf)
    wider = jnp.sqrt(jnp.where(widens, sd, 1) ** 2 + step**2 * (added + 1 / 12))
    noise = sample.noise.replace(sd=jnp.where(widens, wider, sd))
    bias = jnp.where(widens, noise.mean - sample.noise.mean, 0)
    return sample.replace(w=sample.w + step * jnp.sqrt(added) * draws + bias, noise=noise)
