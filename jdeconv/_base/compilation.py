"""`jax.jit` for the large programs of small kernels that follow the pass over the rows."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jdeconv._base.containers import CHUNK
from jdeconv._base.tracing import untransformed

F = TypeVar("F", bound=Callable[..., Any])

# On a CPU, the older of JAX 0.10's two code generators compiles these programs in 60% of the time,
# and runs them as fast. It is slower on long columns, and later versions have only the newer one.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def compiled(*static: str, lightly: bool = False) -> Callable[[F], F]:
    """Jit a function with these static arguments. Only an outermost `jit` may have options.

    One whose time goes to matrix products compiles a fifth sooner if optimised `lightly`. Given
    long columns, it is optimised in full.
    """
    lower = lightly and not jax.config.read("jax_disable_most_optimizations")
    for_cpu = _OPTIONS | ({"xla_backend_optimization_level": 1} if lower else {})

    def decorate(function: F) -> F:
        nested = jax.jit(function, static_argnames=static)
        outermost = jax.jit(function, static_argnames=static, compiler_options=for_cpu)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            own = untransformed() and jax.default_backend() == "cpu"
            if own and lightly:
                own = all(np.shape(leaf)[:1] <= (CHUNK,) for leaf in jax.tree.leaves(arguments))
            return (outermost if own else nested)(*arguments, **options)

        return cast(F, call)

    return decorate
