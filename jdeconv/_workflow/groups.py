"""One fit for each group of a long table."""

import collections
import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from tqdm import tqdm

from jdeconv._base.containers import numbers, padded_size, working_dtype
from jdeconv._base.metadata import require_one_index, unit_of
from jdeconv._base.numerics import power_of_two
from jdeconv._base.status import Status
from jdeconv._laws.observation import Observation
from jdeconv._rows.labels import sorted_labels
from jdeconv._rows.rows import aligned, given_y

# The rows and grid cells that one device works on at a time, and the cells of all fits together.
_WORK, _MOST_CELLS = 2**19, 2**26
_FINE_MESH = 512

#: The estimator's own columns by name, and those of the law.
_Columns = tuple[dict[str, Any], dict[str, Any]]


def by_group(
    estimator: Callable[..., Any],
    *columns: Any,
    groups: Any,
    weights: Any = None,
    counts: Any = None,
    **options: Any,
) -> tuple[np.ndarray, Any]:
    """Fit each group of rows: `estimator(w, noise)`, or `estimator(w, y, noise)`.

    Groups of like size are padded and vmapped, a bounded chunk at a time, over all local devices.
    A group that cannot be fitted fails alone, and a warning says how many did.

    Args:
        estimator: Any univariate estimator or regression.
        columns: Its positional arguments, for the whole table, the error law last.
        groups: A label for each row, of any kind that can be sorted.
        weights: Sampling weights.
        counts: How many times each row occurred, for an estimator that takes them.
        options: The estimator's own options, the same for every group.

    Returns:
        The sorted labels, and their fits stacked along a leading axis for `jax.vmap`.

    >>> import jax, numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=400) + np.repeat([0, 10], 200)
    >>> site = np.repeat(["north", "south"], 200)
    >>> labels, fits = jd.by_group(jd.kde, w, jd.noise.Normal(sd=0.3), groups=site)
    >>> print(labels, abs(jax.vmap(lambda fit: fit.mean())(fits)).round())
    ['north' 'south'] [ 0. 10.]
    """
    if not 2 <= len(columns) <= 3 or not isinstance(columns[-1], Observation):
        raise TypeError("by_group takes the estimator, then w and noise, or w, y and noise.")
    table = _Table(columns, groups, weights=weights, counts=counts)
    unset = {name for name in ("cells", "mesh") if options.get(name) is None}
    options = {k: _bare(x, k, table.unit) for k, x in options.items() if k not in unset}
    fits = _on_one_grid(table, estimator, options)
    # A fine mesh makes every group ten times as slow, so a rare one that needs it is left to fail.
    coarse = np.mean(_status(fits) == Status.MESH_TOO_COARSE)
    if coarse >= 0.01 and _is_open("mesh", estimator, options):
        finer = _on_one_grid(table, estimator, options | {"mesh": _FINE_MESH})
        fits = min(fits, finer, key=lambda stack: np.count_nonzero(_status(stack)))

    if failed := collections.Counter(Status(code).name for code in _status(fits) if code):
        causes = ", ".join(f"{count} {name}" for name, count in failed.items())
        warnings.warn(
            f"{failed.total()} of {len(table.labels)} groups failed ({causes}). "
            "Their results are NaN: see fits.ok and fits.message.",
            stacklevel=2,
        )
    return table.labels, jax.device_put(fits.replace(check=fits.check.replace(unit=table.unit)))


def _bare(option: Any, name: str, unit: str | None) -> Any:
    """An option without its unit, which `jit` would drop unchecked."""
    if type(option) in (list, tuple):
        return tuple(_bare(item, name, unit) for item in option)
    return numbers(option, name, unit).tolist() if unit_of(option) else option


def _on_one_grid(table: "_Table", estimator: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Stacked fits share one grid size: the first at which no group finds it too coarse."""
    everyone, run = np.arange(len(table.labels)), functools.partial(table.fit, estimator)
    if not _is_open("cells", estimator, options):
        return run(everyone, options)
    cells = (256 if table.sizes.max() <= 4096 else 1024) * (
        4 if options.get("mesh") == _FINE_MESH else 1
    )
    fits, enough = run(everyone, options | {"cells": cells}), None
    coarse = everyone[_status(fits) == Status.GRID_TOO_COARSE]
    while len(coarse) and cells < 16384 and 4 * cells * len(everyone) <= _MOST_CELLS:
        cells *= 4
        still = _status(run(coarse, options | {"cells": cells})) == Status.GRID_TOO_COARSE
        coarse, enough = coarse[still], enough if still.all() else cells
    return run(everyone, options | {"cells": enough}) if enough else fits


def _is_open(option: str, estimator: Callable[..., Any], options: dict[str, Any]) -> bool:
    return option not in options and option in inspect.signature(estimator).parameters


class _Table:
    """The columns on the host, with each group's rows together."""

    def __init__(self, columns: tuple[Any, ...], groups: Any, **others: Any) -> None:
        w, *y, noise = columns
        others |= {"y": given_y(y[0])} if y else {}
        require_one_index(noise.columns() | {"w": w, "groups": groups} | others)
        given, noise, self.unit = aligned(w, noise, **others)
        rows, dtype = len(given["w"]), working_dtype(given["w"])
        self.labels, order, self.starts = sorted_labels(groups, "groups", rows)
        self.sizes = np.diff(self.starts, append=rows)
        self.noise = noise.map_columns(lambda _: None)
        self.columns = jax.tree.map(lambda x: np.asarray(x, dtype)[order], (given, noise.columns()))
        times = np.ones(rows) * given.get("counts", 1) * (given.get("weights", 1) != 0)
        self.present = np.add.reduceat(np.asarray(times)[order], self.starts)

    def fit(
        self, estimator: Callable[..., Any], chosen: np.ndarray, options: dict[str, Any]
    ) -> Any:
        """The chosen groups' fits. One failure serves all that have one row, or that have none."""
        models = chosen.copy()
        for rows in (0, 1):
            alike = self.present[chosen] == rows
            models[alike] = chosen[alike.argmax()]
        distinct, places = np.unique(models, return_inverse=True)
        fits = self._stacked(estimator, distinct, options)
        if np.any(_status(fits)[places[models != chosen]] != Status.TOO_FEW_ROWS):
            return self._stacked(estimator, chosen, options)
        return fits if len(distinct) == len(chosen) else jax.tree.map(lambda x: x[places], fits)

    def _stacked(
        self, estimator: Callable[..., Any], chosen: np.ndarray, options: dict[str, Any]
    ) -> Any:
        """The chosen groups' fits, stacked on the host."""
        arrays = {name: x for name, x in options.items() if isinstance(x, np.ndarray | jax.Array)}
        fixed = tuple((name, x) for name, x in options.items() if name not in arrays)
        devices = tuple(jax.local_devices())
        longest = max(256, power_of_two(self.sizes.max()))
        lengths = np.full(len(chosen), longest)
        if "cells" in options:
            # Otherwise the grid would follow the length, and the fits could not be stacked.
            lengths = np.minimum([padded_size(size) for size in self.sizes[chosen]], longest)
            # A group that is bound to fail is not worth a program of its own.
            lengths = np.maximum(lengths, lengths[self.present[chosen] > 1].min(initial=longest))

        stacked = None
        with tqdm(total=len(chosen), unit="group", delay=2, leave=False, disable=None) as progress:
            for length in np.unique(lengths)[::-1]:
                places = np.flatnonzero(lengths == length)
                levels = 64 if self.columns[1] else 1
                grid, mesh = levels * options.get("cells", 1024), options.get("mesh", 0)
                most = max(1, _WORK // (length + grid + mesh**2 // 8))
                batch = len(devices) * min(most, power_of_two(len(places) / len(devices)))
                for part in np.split(places, range(batch, len(places), batch)):
                    padded = self._padded(np.resize(chosen[part], batch), length)
                    fits = _fit_batch(estimator, fixed, devices, padded, self.noise, arrays)
                    if stacked is None:
                        stacked = jax.tree.map(functools.partial(_room, len(chosen)), fits)
                    jax.tree.map(functools.partial(_store, part), stacked, fits)
                    progress.update(len(part))
        return stacked

    def _padded(self, chosen: np.ndarray, length: int) -> _Columns:
        within = np.arange(length)
        real, index = within < self.sizes[chosen, None], self.starts[chosen, None] + within
        own, fields = jax.tree.map(lambda values: values.take(index, mode="clip"), self.columns)
        return own | {"weights": np.where(real, own.get("weights", np.float32(1)), 0)}, fields


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _fit_batch(
    estimator: Callable[..., Any],
    fixed: tuple[Any, ...],
    devices: tuple[Any, ...],
    columns: _Columns,
    noise: Observation,
    arrays: dict[str, Any],
) -> Any:
    def one(columns: _Columns, noise: Observation, arrays: dict[str, Any]) -> Any:
        named, fields = map(dict, columns)
        data = [named.pop(name) for name in ("w", "y") if name in named]
        return estimator(*data, noise.with_columns(fields), **named, **dict(fixed), **arrays)

    split, whole = PartitionSpec("groups"), PartitionSpec()
    return jax.shard_map(
        jax.vmap(one, (0, None, None)),
        mesh=Mesh(devices, ("groups",)),
        in_specs=(split, whole, whole),
        out_specs=split,
        check_vma=False,
    )(columns, noise, arrays)


def _room(count: int, leaf: Any) -> np.ndarray:
    return np.zeros((count, *leaf.shape[1:]), leaf.dtype)


def _store(places: np.ndarray, stacked: Any, leaf: Any) -> None:
    """Leaves that have an entry a row are shorter for smaller groups, and are padded with 0."""
    stacked[(places, *map(slice, leaf.shape[1:]))] = np.asarray(leaf)[: len(places)]


def _status(fits: Any) -> np.ndarray:
    return np.asarray(fits.status)
