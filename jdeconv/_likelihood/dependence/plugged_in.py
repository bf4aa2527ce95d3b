"""Finding standard errors that were computed from w itself.

Given such an sd, w has less spread than its error, so a prior that followed the sd would collapse
onto the data. Where the sd changes slowly with w, it is enough not to follow it. Where it changes
fast, the error law itself is wrong.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul, slopes_of
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.mesh import Mesh
from jdeconv._rows.rows import Chunk, Rows

# The d sd / d w up to which taking the sd as given moves X by under a quarter of it.
_STEEP = 0.12
# Float32 cannot tell whether a larger count is whole.
_MOST_COUNT = 20_000
# Two rows count as close within about this many error sds.
_CLOSE = 0.5


class Finding(NamedTuple):
    computed: Array
    #: Whether it changes fast with w, and whether it makes some rows seem exact.
    steep: Array
    vanishes: Array


@jax.jit
def by_formula(rows: Rows) -> Finding:
    """Whether nearly all sds are a proportion's, the root of a count, or a percentage of w."""
    rows = jax.lax.stop_gradient(rows)
    first = jnp.argmax(rows.rows().present & (rows.noise.sd > 0))
    percentage = jnp.abs(rows.w[first] + rows.offset) / rows.noise.sd[first]

    def visit(chunk: Chunk) -> Array:
        w, sd = chunk.w + rows.offset, chunk.noise.sd
        ratio, noisy = jnp.abs(w) / sd, chunk.present & (sd > 0)

        def whole(count: Array) -> tuple[Array, Array]:
            """Whether it is a whole number, and whether it is small enough for that to show."""
            near = jnp.abs(count - jnp.round(count)) < 1e-3 + 2e-6 * count
            return near & (count > 0.5) & (count < _MOST_COUNT), count < _MOST_COUNT

        formulas = [
            (*whole(w * (1 - w) / sd**2), 2 * jnp.minimum(w, 1 - w) / sd),
            (*whole(w * (100 - w) / sd**2), 2 * jnp.minimum(w, 100 - w) / sd),
            (*whole(ratio**2), 2 * ratio),
            (jnp.abs(ratio / percentage - 1) < 0.1 / percentage, noisy, ratio),
        ]
        flags = [noisy & flag for *found, run in formulas for flag in (*found, run * _STEEP < 1)]
        flags += [noisy, chunk.present & (sd == 0) & (w == 0), noisy & (sd != rows.noise.sd[first])]
        return jnp.stack([flag.sum(dtype=jnp.int32) for flag in flags])

    *counts, noisy, zeros, others = rows.fold(visit)
    holds, judged, steep = jnp.stack(counts).reshape(-1, 3).T
    computed = (holds > 0.95 * judged) & (holds > 0.2 * noisy + 4) & (others > 4)
    return Finding(computed.any(), jnp.any(computed & (steep > 0.01 * noisy)), zeros > 0)


def by_agreement(mesh: Mesh, noise: Noise, counts: Array) -> Finding:
    """The same for any formula, from a table of levels of sd by bins of w.

    Whatever X does, rows of one sd cannot agree more closely than their errors let them. Where they
    do, about a value of their own, the sd has told w.
    """
    mesh, noise, counts = jax.lax.stop_gradient((mesh, noise, jnp.maximum(counts, 0)))
    x, sd, rows = mesh.points[::2], noise.sd / mesh.units.unit, counts.sum(1)
    shares = counts / (rows[:, None] + 1e-9)
    kernels = jnp.exp(-(((x[:, None] - x) / (_CLOSE * sd[:, None, None])) ** 2) / 2)
    # A row is shared between levels, and is about half a pair with itself.
    close = jnp.sum(jnp.sum(kernels * shares[:, None], 2) * shares, 1) - 0.5 / (rows + 0.5)
    t = np.linspace(-4, 4, 33, dtype=sd.dtype)
    cf = noise.replace(sd=1.0).standard_cf(jnp.asarray(t / _CLOSE))
    excess = close - 1.15 * matmul(jnp.abs(cf) ** 2, jax.nn.softmax(-(t**2) / 2))
    # Rows far more precise than the bins cannot be judged.
    judged = sd > 1.5 * matmul(shares, slopes_of(x))
    suspect = jnp.where(judged & (excess > 0.3 / jnp.sqrt(rows + 1e-9)), rows, 0)

    # Rows also agree too closely if their sds are merely overstated, but then about one value.
    means, precisions = matmul(shares, x), rows / (sd**2 + mesh.spread**2 / 100)
    apart = matmul(suspect, ((means - matmul(precisions, means) / precisions.sum()) / sd) ** 2)
    computed = (matmul(suspect, excess**2) > 1) & (suspect.sum() > 0.01 * rows.sum() + 10)
    rise, run = (matmul(suspect, jnp.abs(slopes_of(values))) for values in (sd, means))
    return Finding(computed & (apart > 40), rise > _STEEP * run, jnp.asarray(False))
