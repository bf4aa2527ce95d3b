"""`jax.jit` for the large programs of small kernels that follow the pass over the rows."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from jdeconv._base.tracing import untransformed

F = TypeVar("F", bound=Callable[..., Any])

# On a CPU, the older of JAX 0.10's two code generators compiles these programs in 60% of the time,
# and runs them as fast. It is slower on long columns, and later versions have only the newer one.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def compiled(*static: str) -> Callable[[F], F]:
    """Jit a function with these static arguments. Only an outermost `jit` may have options."""

    def decorate(function: F) -> F:
        nested = jax.jit(function, static_argnames=static)
        outermost = jax.jit(function, static_argnames=static, compiler_options=_OPTIONS)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            return (outermost if untransformed() else nested)(*arguments, **options)

        return cast(F, call)

    return decorate
