"""`jax.jit` for the large programs of small kernels that follow the pass over the rows."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jdeconv._base.containers import CHUNK
from jdeconv._base.tracing import concrete, is_traced, only_cpu, untransformed

F = TypeVar("F", bound=Callable[..., Any])

# On a CPU, the older of JAX 0.10's two code generators compiles these programs in 60% of the time,
# and runs them as fast. It is slower on long columns, and later versions have only the newer one.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

#: The threads that compile, while the steps of an `overlapped` function are being found.
_compilers = contextvars.ContextVar[ThreadPoolExecutor | None]("compilers", default=None)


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

        def program(arguments: Any) -> Any:
            own = only_cpu()
            if own and lightly:
                own = all(np.shape(leaf)[:1] <= (CHUNK,) for leaf in jax.tree.leaves(arguments))
            return outermost if own else nested

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            if untransformed():
                return program(arguments)(*arguments, **options)
            if not (compilers := _compilers.get()):
                return nested(*arguments, **options)
            shapes, named = jax.tree.map(_shape, (arguments, options))
            with _compilers_set_to(None):
                with jax.core.eval_context():
                    compilers.submit(program(arguments).lower(*shapes, **named).compile)
                return nested(*arguments, **options)

        return cast(F, call)

    return decorate


def overlapped(*static: str) -> Callable[[F], F]:
    """Let a plain call compile all the `compiled` steps of a function at the same time.

    Before the first call for each shape, the function is traced once, only to find those steps.
    """

    def decorate(function: F) -> F:
        @jax.jit(static_argnames=static)
        @functools.wraps(function)
        def rehearse(*arguments: Any, **options: Any) -> None:
            if _share_settings(compilers := ThreadPoolExecutor()):
                with _compilers_set_to(compilers):
                    function(*arguments, **options)
            # Each step waits for its own program, so a refusal need not wait for the rest.
            compilers.shutdown(wait=False)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            # Programs for arrays that were placed on devices would differ from those for shapes.
            placed = (getattr(leaf, "committed", False) for leaf in jax.tree.leaves(arguments))
            if untransformed() and not any(placed):
                rehearse(*arguments, **options)
            return function(*arguments, **options)

        return cast(F, call)

    return decorate


def may_need(step: Any) -> bool:
    """Whether to take a step that few data need. It is compiled only if it cannot be ruled out."""
    known = concrete(step)
    return not _compilers.get() if known is None else bool(known)


def _share_settings(threads: ThreadPoolExecutor) -> bool:
    """A context such as `jax.enable_x64` holds in one thread, and is a part of every cache key."""
    traces: list[None] = []
    probe = jax.jit(lambda: traces.append(None))
    with jax.core.eval_context():
        probe.trace()
    threads.submit(probe.trace).result()
    return len(traces) == 1


@contextlib.contextmanager
def _compilers_set_to(compilers: ThreadPoolExecutor | None) -> Iterator[None]:
    token = _compilers.set(compilers)
    try:
        yield
    finally:
        _compilers.reset(token)


def _shape(leaf: Any) -> Any:
    if not is_traced(leaf):
        return leaf
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=leaf.weak_type)
