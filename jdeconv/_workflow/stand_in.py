"""Letting `interval` see a statistic with a likelihood fit in place of each classical one.

A classical estimator's bias can fall as slowly as 1 / log n, so no resampling reveals it. Nothing
here acts outside `interval`. The role is a part of `jit`'s cache key, so a statistic may be jitted.
"""

import contextlib
import contextvars
import enum
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax

from jdeconv._base.pytree import Pytree
from jdeconv._base.tracing import untransformed
from jdeconv._fourier import kde as _kde
from jdeconv._fourier import minimum_contrast as _contrast
from jdeconv._fourier.regression import kernel as _kernel
from jdeconv._fourier.regression import minimum_contrast as _series
from jdeconv._fourier.weighted import estimator as _weighted
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._likelihood.density import density
from jdeconv._likelihood.fit import LikelihoodDensity
from jdeconv._likelihood.regression import LikelihoodCurve, regression

F = TypeVar("F", bound=Callable[..., Any])

_SHARED = {"w", "y", "noise", "weights"}


class Role(enum.Enum):
    """What a classical estimator does when it is to choose its own smoothing."""

    FIT = enum.auto()
    REFUSE = enum.auto()
    GIVE_WAY = enum.auto()


role = jax.make_user_context(Role.FIT)
_refusing = contextvars.ContextVar("refusing", default=False)
# Set once a classical estimator has been traced, after which a cache may hide its calls.
_traced = threading.Event()


class Refused(BaseException):
    """The statistic uses a classical estimator. This is no failure, for it to catch or count."""


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Make classical estimators raise `Refused`.

    A new role compiles all of the statistic again, so it is taken only where that may be needed.
    """
    token = _refusing.set(True)
    try:
        with role(Role.REFUSE if _traced.is_set() else Role.FIT):
            yield
    finally:
        _refusing.reset(token)


class _StandIn(Pytree):
    """A likelihood fit that takes what it lacks, such as a bandwidth, from the classical one."""

    classical: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("raw_"):
            return getattr(self, name.removeprefix("raw_"))
        return getattr(vars(self).get("classical"), name)


class _Density(_StandIn, LikelihoodDensity): ...


class _Curve(_StandIn, LikelihoodCurve): ...


def classical(smoothing: str, curve: bool = False) -> Callable[[F], F]:
    """Mark an estimator of a density or a `curve`, and name its smoothing option."""

    def decorate(estimator: F) -> F:
        @functools.wraps(estimator)
        def call(*columns: Any, **options: Any) -> Any:
            w = columns[0] if columns else options.get("w")
            several = getattr(w, "shape", ())[1:] not in ((), (1,))
            several |= any(isinstance(x, MultivariateNormal) for x in (*columns, *options.values()))
            given = not isinstance(options.get(smoothing), str | None)
            if several or given:
                return estimator(*columns, **options)
            if _refusing.get():
                raise Refused
            if not untransformed():
                _traced.set()
            if role.value is not Role.GIVE_WAY:
                return estimator(*columns, **options)
            shared = {name: options[name] for name in options.keys() & _SHARED}
            likelihood, kind = cast(Any, (regression, _Curve) if curve else (density, _Density))
            with role(Role.FIT):
                found = likelihood(*columns, **shared)
                return kind(**vars(found), classical=estimator(*columns, **options))

        return cast(F, call)

    return decorate


kde = classical("bandwidth")(_kde.kde)
minimum_contrast = classical("cutoff")(_contrast.minimum_contrast)
weighted_kde = classical("bandwidth")(_weighted.weighted_kde)
kernel_regression = classical("bandwidth", curve=True)(_kernel.kernel_regression)
minimum_contrast_regression = classical("cutoff", curve=True)(_series.minimum_contrast_regression)
