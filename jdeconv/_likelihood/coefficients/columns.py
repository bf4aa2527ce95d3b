"""Reading the columns that only a regression has. Those on the host keep their float64 digits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.containers import column, numbers
from jdeconv._base.metadata import index_of, labelled, require_one_index, unit_of
from jdeconv._base.tracing import is_resident, is_traced
from jdeconv._laws.estimation import from_replicates
from jdeconv._laws.families import Normal
from jdeconv._laws.limits import Censored
from jdeconv._laws.noise import Noise
from jdeconv._rows.labels import sorted_labels
from jdeconv._rows.rows import aligned


def replicated(matrix: Any, weights: Any) -> tuple[Any, Noise, dict[str, Any]]:
    """w and its law, and the columns that give each row's share of the error in that law's sd."""
    values = numbers(matrix, "w", unit_of(matrix))
    if values.ndim != 2 or values.shape[1] < 2:
        raise TypeError(
            "Give noise, an error law such as jd.noise.Normal(sd=0.5), or as w a table with one "
            f"column for each replicate. w has shape {values.shape}."
        )
    w, noise = from_replicates(matrix, weights=weights)
    xp: Any = jnp if is_resident(values) or is_traced(noise) else np
    seen, sd = xp.isfinite(values), xp.asarray(noise.single().sd)
    filled, counts = xp.where(seen, values, 0), xp.maximum(seen.sum(1), 1)
    deviations = seen * (filled - (filled.sum(1) / counts)[:, None]) / xp.where(sd > 0, sd, 1)
    return w, noise, {"surprise": (deviations**2).sum(1) - (counts - 1), "freedom": counts - 1}


def with_errors(y: Any, y_noise: Any) -> tuple[Any, dict[str, Any]]:
    """y less its bias and held at any limit, and the columns of its sd and of its side."""
    limited = isinstance(y_noise, Censored)
    if not (isinstance(y_noise.noise, Normal) if limited else isinstance(y_noise, Noise)):
        raise TypeError(
            "y_noise must be an additive law such as jd.noise.Normal(sd=sds), or Censored around a "
            f"Normal or Exact one, but got {y_noise!r}."
        )
    require_one_index({"y": y} | y_noise.columns())
    index, unit = index_of(y), unit_of(y)
    given, y_noise, _ = aligned(labelled(column(y, "y", unit=unit), None, unit), y_noise)
    law = y_noise.noise if limited else y_noise
    xp: Any = jnp if is_resident(given, y_noise) else np
    y = xp.asarray(given["w"]) - xp.asarray(law.mean)
    side = xp.zeros(len(y))
    for sign, name in ((-1, "lower"), (1, "upper")):
        if (limit := getattr(y_noise, name, None)) is not None:
            beyond = y <= limit if sign < 0 else y >= limit
            y, side = xp.where(beyond, limit, y), xp.where(beyond, sign, side)
    return labelled(y, index), {"sd": xp.broadcast_to(law.sd, y.shape), "side": side}


def cluster_codes(clusters: Any) -> Any:
    """Each row's cluster, counted from 0."""
    if is_resident(clusters):
        labels = jax.lax.stop_gradient(column(clusters, "clusters"))
        codes = jnp.unique(labels, return_inverse=True, size=len(labels))[1]
        return jnp.where(labels == labels, codes, jnp.nan)
    _, order, starts = sorted_labels(clusters, "clusters", len(np.atleast_1d(clusters)))
    codes = np.empty(len(order))
    codes[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(order)))
    return labelled(codes, index_of(clusters))


def ranks(time: Any) -> Any:
    """Numbers in the order of the times, which float32 cannot tie."""
    values = column(time, "time", unit=unit_of(time))
    if is_traced(values) or (is_resident(values) and values.dtype == np.float32):
        return values
    codes = np.unique(np.asarray(values), return_inverse=True)[1]
    return labelled(np.where(np.isfinite(values), codes, np.nan), index_of(time))
