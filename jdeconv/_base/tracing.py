"""The one place that knows whether a call is plain or transformed, and where it will run."""

from typing import Any

import jax
from jax.extend.backend import backends
from jax.extend.core import get_opaque_trace_state

with jax.core.eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def untransformed() -> bool:
    """Whether the caller is outside every transformation."""
    return get_opaque_trace_state() == _UNTRANSFORMED


def is_traced(*trees: Any) -> bool:
    """Whether a transformation is acting on any of these."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def concrete(value: Any) -> Any:
    """The value if it is known, as it is in a plain call or under `grad` alone. Otherwise None."""
    if not isinstance(value, jax.core.Tracer):
        return value
    # Inside `shard_map`, one shard's value must not pass for that of all.
    return None if jax.sharding.get_abstract_mesh().manual_axes else value.to_concrete_value()


def is_known(*trees: Any) -> bool:
    """Whether all of these have `concrete` values, so that sizes can follow them."""
    return all(concrete(leaf) is not None for leaf in jax.tree.leaves(trees))


@jax.custom_batching.custom_vmap
def in_any_of_batch(flag: Any) -> Any:
    """The flag, or under `vmap` whether any member has it. A `cond` on it then still branches."""
    return flag


in_any_of_batch.def_vmap(lambda _, __, flag: (in_any_of_batch(flag.any()), False))


def on_accelerator() -> bool:
    """Whether work goes to a GPU or the like, unless its data were put elsewhere."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) != "cpu"


def is_resident(*trees: Any) -> bool:
    """Whether any of these is out of NumPy's reach: traced, or in an accelerator's memory."""
    kind = jax.Array if on_accelerator() else jax.core.Tracer
    return any(isinstance(leaf, kind) for leaf in jax.tree.leaves(trees))


def only_cpu() -> bool:
    """Whether no program can go to another backend, wherever its data were put."""
    return backends().keys() == {"cpu"}
