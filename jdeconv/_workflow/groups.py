"""One fit for each group of a long table."""

import collections
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jdeconv._base.status import Status
from jdeconv._base.tracing import on_accelerator, untransformed
from jdeconv._laws.observation import Observation
from jdeconv._workflow.group_fitting import in_batches, in_turn
from jdeconv._workflow.group_table import Call, Table

# The cells of all fits together.
_MOST_CELLS = 2**26
_FINE_MESH = 512
# On a CPU, this many plain calls are over before a batch has compiled.
_FEW = 256


def by_group(
    estimator: Callable[..., Any],
    *columns: Any,
    groups: Any,
    weights: Any = None,
    counts: Any = None,
    **options: Any,
) -> tuple[np.ndarray, Any]:
    """Fit each group of rows, as by `estimator(w, noise)` or `estimator(w, y, noise)`.

    On a CPU, a few groups get a plain call each. Otherwise groups of like size are padded and
    vmapped, a bounded chunk at a time, over all local devices. A group that cannot be fitted fails
    alone, and a warning says how many did.

    Args:
        estimator: Any estimator or regression.
        columns: Its positional arguments, for the whole table.
        groups: A label for each row, of any kind that can be sorted.
        weights: Sampling weights.
        counts: How many times each row occurred, for an estimator that takes them.
        options: The estimator's own options. `covariates`, `offset`, `clusters` and `y_noise` are
            split by group, and the rest are the same for all.

    Returns:
        The sorted labels, and their fits, stacked.

    >>> import numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=400) + np.repeat([0, 10], 200)
    >>> site = np.repeat(["north", "south"], 200)
    >>> labels, fits = jd.by_group(jd.kde, w, jd.noise.Normal(sd=0.3), groups=site)
    >>> print(labels, abs(fits.mean()).round())
    ['north' 'south'] [ 0. 10.]
    """
    if not callable(estimator) or not 1 <= len(columns) <= 4 or isinstance(columns[0], Observation):
        raise TypeError("by_group takes the estimator, then its own columns and noise, w first.")
    if not untransformed():
        raise TypeError("by_group sorts on the host. Under jit, vmap or grad, use jax.vmap.")
    options = {k: x for k, x in options.items() if x is not None or k not in ("cells", "mesh")}
    table = Table(columns, groups, options | {"weights": weights, "counts": counts})
    call = Call(estimator, table.positional, tuple(table.options.items()))
    fits = _each_group(table, call)
    # A fine mesh makes all ten times as slow, so a rare group that needs it is left to fail.
    coarse = np.mean(_status(fits) == Status.MESH_TOO_COARSE)
    if coarse >= 0.01 and _is_open("mesh", table, call):
        finer = _each_group(table, call.given(mesh=_FINE_MESH))
        fits = min(fits, finer, key=lambda stack: np.count_nonzero(_status(stack)))
    fits = jax.device_put(table.described(fits))

    if failed := collections.Counter(Status(code).name for code in _status(fits) if code):
        causes = ", ".join(f"{count} {name}" for name, count in failed.items())
        warnings.warn(
            f"{failed.total()} of {len(table.labels)} groups failed ({causes}). "
            "Their results are NaN: see fits.ok and fits.message.",
            stacklevel=3,
        )
    return table.labels, fits


def _each_group(table: Table, call: Call) -> Any:
    """One failure serves all groups that have one row, and another all that have none."""
    everyone = np.arange(len(table.labels))
    models = everyone.copy()
    for rows in (0, 1):
        alike = table.present == rows
        models[alike] = alike.argmax()
    distinct, places = np.unique(models, return_inverse=True)
    fits = _on_one_grid(table, call, distinct)
    if np.any(_status(fits)[places[models != everyone]] != Status.TOO_FEW_ROWS):
        return _on_one_grid(table, call, everyone)
    return fits if len(distinct) == len(everyone) else jax.tree.map(lambda x: x[places], fits)


def _on_one_grid(table: Table, call: Call, chosen: np.ndarray) -> Any:
    """Stacked fits share one grid size: the first at which no group finds it too coarse."""
    gridded = _is_open("cells", table, call)
    cells = 256 if table.sizes.max() <= 4096 else 1024
    cells *= 4 if dict(call.options).get("mesh") == _FINE_MESH else 1
    few = len(chosen) <= _FEW and not on_accelerator() and jax.local_device_count() == 1
    if few or table.needs_offsets:
        sizes = (4**k for k in range(5, 10) if gridded and 4**k * len(chosen) <= _MOST_CELLS)
        finer = [{"cells": size} for size in sizes]
        finer = [{"mesh": _FINE_MESH}] if _is_open("mesh", table, call) else finer
        uneven = gridded and np.ptp(table.lengths(chosen))
        if fits := in_turn(table, call.given(cells=cells) if uneven else call, chosen, finer):
            return fits
    if not gridded:
        return in_batches(table, call, chosen)
    fits, enough = in_batches(table, call.given(cells=cells), chosen), None
    coarse = chosen[_status(fits) == Status.GRID_TOO_COARSE]
    while len(coarse) and cells < 16384 and 4 * cells * len(table.labels) <= _MOST_CELLS:
        cells *= 4
        still = (
            _status(in_batches(table, call.given(cells=cells), coarse)) == Status.GRID_TOO_COARSE
        )
        coarse, enough = coarse[still], enough if still.all() else cells
    return in_batches(table, call.given(cells=enough), chosen) if enough else fits


def _is_open(option: str, table: Table, call: Call) -> bool:
    """Whether this size is ours to choose. Several variables have no grid."""
    taken = option in inspect.signature(call.estimator).parameters
    return taken and option not in dict(call.options) and not table.is_matrix


def _status(fits: Any) -> np.ndarray:
    return fits.check.split()[0]  # type: ignore[no-any-return]
