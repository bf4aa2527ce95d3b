"""Random numbers that are the same in NumPy and in JAX.

A plain call of `interval` draws on the host, where nothing compiles, and a traced one must see the
same resamples. So each number is a hash of the key, the refit and its own place.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jdeconv._base.tracing import untransformed

_FIRST, _SECOND = np.array([0x85EBCA6B, 0xC2B2AE35], np.uint32)


def seed_of(key: Any) -> Any:
    """The words of a JAX key. Those of `jax.random.key(0)` stand for None."""
    seed = np.zeros(2, np.uint32) if key is None else jax.random.key_data(key)
    if seed.ndim != 1:
        raise ValueError("key must be one key. Use jax.vmap for several.")
    return np.asarray(seed) if untransformed() else seed


def words(seed: Any, stream: tuple[Any, ...], count: int) -> Any:
    """Distinct random 32-bit integers. Each `stream` of whole numbers has its own."""
    xp = namespace()
    state = xp.asarray([_FIRST, _SECOND])
    for part in (*seed, *stream):
        state = _mixed(state + xp.asarray(part).astype(np.uint32))
    return _mixed(_mixed(xp.arange(count, dtype=np.uint32) + state[0]) ^ state[1])


def below(seed: Any, stream: tuple[Any, ...], limit: Any, count: int) -> Any:
    """Uniform integers under a limit, which is shared or has one value for each."""
    xp = namespace()
    limit, places = xp.asarray(limit).astype(np.uint32), xp.arange(count, dtype=np.uint32)
    # A remainder slightly favours low values, and turning each by its place spreads that evenly.
    return ((words(seed, stream, count) % limit + places) % limit).astype(int)


def namespace() -> Any:
    """The host's NumPy in a plain call, and JAX's under a transformation."""
    return np if untransformed() else jnp


def _mixed(x: Any) -> Any:
    """The finaliser of Appleby's MurmurHash3, which is one to one."""
    x = (x ^ x >> 16) * _FIRST
    x = (x ^ x >> 13) * _SECOND
    return x ^ x >> 16
