"""The base class of the functions that `tune` minimises."""

from typing import Any, ClassVar

import jax
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.containers import numbers
from jdeconv._base.isolation import gate
from jdeconv._base.status import Check, Result


class Criterion(Result):
    """A smooth function of a positive smoothing parameter, to be minimised within `bounds`.

    Call it on a number or an array.
    """

    bounds: tuple[Array, Array]

    #: How many points the scan takes.
    points: ClassVar[int] = 64
    #: Whether the scan takes them one by one in the descent's loop, so as to compile `value` once.
    costly: ClassVar[bool] = False
    #: Whether the answer is the largest local minimiser, and not the lowest.
    largest: ClassVar[bool] = False
    #: Whether the lower bound is a constraint, so that a minimum on it is an answer.
    constrained: ClassVar[bool] = False

    def value(self, h: Array) -> Array:
        """The criterion at one point."""
        raise NotImplementedError

    def checked(self, h: Array) -> Check:
        """Whether the criterion can be computed at h."""
        return Check.passed().require_positive(h)

    def __call__(self, h: Any) -> Array:
        h = numbers(h, "bandwidth", self.check.unit)
        values, check = _evaluate(self, h.astype(self.bounds[0].dtype))
        check.raise_if_failed(self, h)
        return values


@compiled()
def _evaluate(criterion: Criterion, h: Array) -> tuple[Array, Check]:
    def one(h: Array) -> tuple[Array, Check]:
        check = criterion.check.then(criterion.checked(h))
        gated, h = gate(check.ok, (criterion, h))
        return check.mask(gated.value(h)), check

    values, checks = jax.vmap(one)(h.ravel())
    return values.reshape(h.shape), checks.first()
