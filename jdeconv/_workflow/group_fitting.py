"""Two ways to fit groups: a plain call for each, or batches under `vmap`."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jdeconv._base.numerics import power_of_two
from jdeconv._base.status import Check, FailedError
from jdeconv._workflow.group_stacking import failed, form, size, stack
from jdeconv._workflow.group_table import Call, Table
from jdeconv._workflow.refits import progress

# The rows and grid cells that one device works on at a time.
_WORK = 2**19


def in_turn(table: Table, call: Call, chosen: np.ndarray, finer: list[dict[str, int]]) -> Any:
    """The stack of plain fits, or None if they differ in form.

    A plain call may refine its own grid. The other groups then follow it, with the first of the
    `finer` options that gives its form.
    """
    lengths = table.lengths(chosen)

    def fitted(k: int, more: dict[str, int]) -> Any:
        rows = table.padded(chosen[k], lengths[k])
        try:
            fit = call.given(**more)(rows, table.shared)
        except FailedError as error:
            return error.check
        return jax.tree.map(np.asarray, fit)

    fits = [fitted(k, {}) for k in progress(range(len(chosen)), "group")]
    forms = {k: form(fit) for k, fit in enumerate(fits) if not isinstance(fit, Check)}
    if forms:
        model = max({x: fits[k] for k, x in forms.items()}.values(), key=size)
    else:
        rows = table.padded(chosen[0], lengths[0])
        model = jax.eval_shape(call.__call__, rows, table.shared)
    wanted = form(model)
    for k in (k for k in forms if forms[k] != wanted):
        while not isinstance(fits[k], Check) and form(fits[k]) != wanted:
            if not finer or size(fits[k]) > size(model):
                return None
            fits[k] = fitted(k, finer[0])
            finer = finer if isinstance(fits[k], Check) or form(fits[k]) == wanted else finer[1:]
    fits = [failed(model, fit) if isinstance(fit, Check) else fit for fit in fits]
    ones = (jax.tree.map(lambda leaf: np.asarray(leaf)[None], fit) for fit in fits)
    return stack(list(zip(np.arange(len(fits))[:, None], ones, strict=True)), len(fits))


def in_batches(table: Table, call: Call, chosen: np.ndarray, equal: bool = False) -> Any:
    """The stack of fits, from a bounded batch at a time on all local devices."""
    devices, options = tuple(jax.local_devices()), dict(call.options)
    levels = 64 if any(isinstance(x, dict) and x for x in table.rows.values()) else 1
    grid = levels * (options.get("cells") or 1024) + (options.get("mesh") or 0) ** 2 // 8
    lengths, plans = table.lengths(chosen, equal), []
    for length in np.unique(lengths):
        places = np.flatnonzero(lengths == length)
        most = max(1, _WORK // (length + grid))
        batch = len(devices) * min(most, power_of_two(len(places) / len(devices)))
        rows = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((batch, *x.shape), table.dtype),  # noqa: B023
            table.padded(0, length),
        )
        plans.append((length, places, batch, _fit_batch.lower(call, devices, rows, table.shared)))
    if len({form(plan[-1].out_info, stacked=True) for plan in plans}) > 1:
        # The estimator's grid follows the length.
        return in_batches(table, call, chosen, equal=True)
    with ThreadPoolExecutor(len(plans)) as pool:
        programs = list(pool.map(lambda plan: plan[-1].compile(), plans))

    parts = []
    with progress(chosen, "group") as bar:
        for (length, places, batch, _), program in zip(plans, programs, strict=True):
            for part in np.split(places, range(batch, len(places), batch)):
                rows = table.padded(np.resize(chosen[part], batch), length)
                rows = jax.tree.map(lambda x: x.astype(table.dtype, copy=False), rows)
                parts.append((part, jax.device_get(program(rows, table.shared))))
                bar.update(len(part))
    return stack(parts, len(chosen))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _fit_batch(call: Call, devices: tuple[Any, ...], rows: Any, shared: Any) -> Any:
    split, whole = PartitionSpec("groups"), PartitionSpec()
    return jax.shard_map(
        jax.vmap(call.__call__, (0, None)),
        mesh=Mesh(devices, ("groups",)),
        in_specs=(split, whole),
        out_specs=split,
        check_vma=False,
    )(rows, shared)
