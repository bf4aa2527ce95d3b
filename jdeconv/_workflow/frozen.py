"""Keeping a fit out of a model's trainable parameters."""

from typing import Any

import jax

from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import is_traced


class Frozen(Pytree):
    """A fit with all its methods, as a pytree with no leaves."""

    fit: Any = static()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "fit":
            raise AttributeError(name)
        return getattr(self.fit, name)


def frozen(fit: Any) -> Any:
    """The same fit, which gradients, optimisers and weight decay cannot see.

    It has the fit's methods, and they can still be differentiated in their arguments. `jit` treats
    it as a constant, and so compiles again for each fit that is frozen.

    >>> import jax, numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=500)
    >>> jax.tree.leaves(jd.frozen(jd.kde(w, jd.noise.Normal(sd=0.3))))
    []
    """
    if is_traced(fit):
        raise TypeError(
            "Only a finished fit can be frozen. Freeze it outside jit, vmap and grad, or use "
            "jax.lax.stop_gradient(fit) inside them."
        )
    return fit if not jax.tree.leaves(fit) else Frozen(fit)
