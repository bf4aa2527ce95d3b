"""Keeping a fit out of a model's trainable parameters."""

import zlib
from typing import Any

import jax
import numpy as np
from jax import Array

from jdeconv._base.pytree import Pytree, static
from jdeconv._base.tracing import is_traced


class Frozen(Pytree):
    """A fit with all its methods, as a pytree whose leaves hold none of its numbers."""

    fit: Any = static()
    #: Zeros whose lengths spell a checksum of the fit. A checkpoint stores only leaves, and their
    #: shapes are all that no optimiser can change.
    checksum_of_the_frozen_fit: tuple[Array, ...]
    lengths: tuple[int, ...] = static()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__dataclass_fields__:  # type: ignore[attr-defined]
            raise AttributeError(name)
        return getattr(thawed(self), name)

    # As properties, these are absent wherever the fit's own are.
    __len__ = property(lambda self: thawed(self).__len__)
    __getitem__ = property(lambda self: thawed(self).__getitem__)
    __iter__ = property(lambda self: thawed(self).__iter__)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"frozen({self.fit!r})"


def thawed(fit: Any) -> Any:
    """The fit itself, whether or not it is frozen."""
    if not isinstance(fit, Frozen):
        return fit
    pairs = zip(fit.checksum_of_the_frozen_fit, fit.lengths, strict=True)
    if any(np.shape(leaf)[-1:] not in ((), (length,)) for leaf, length in pairs):
        raise ValueError(
            "This model was stored with another frozen fit. A checkpoint holds only its checksum: "
            "keep the fit as well, and freeze that one in the model to be restored."
        )
    return fit.fit


def frozen(fit: Any) -> Any:
    """The same fit, which gradients, optimisers and weight decay cannot see.

    It has the fit's methods, and they can still be differentiated in their arguments. `jit` treats
    it as a constant, and so compiles again for each fit that is frozen. Its only leaves are a few
    zeros whose shapes identify the fit, so a checkpoint is refused by a model with another one.

    >>> import jax, numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=500)
    >>> fit = jd.frozen(jd.kde(w, jd.noise.Normal(sd=0.3)))
    >>> any(leaf.any() for leaf in jax.tree.leaves(fit))
    False
    """
    if isinstance(fit, Frozen):
        return fit
    if is_traced(fit):
        raise TypeError(
            "Only a finished fit can be frozen. Freeze it outside jit, vmap and grad, or use "
            "jax.lax.stop_gradient(fit) inside them."
        )
    checksum = zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(fit)))
    lengths = tuple(1 + int(digit, 16) for digit in f"{checksum:08x}")
    return Frozen(fit, jax.device_put(tuple(np.zeros(n, np.float32) for n in lengths)), lengths)
