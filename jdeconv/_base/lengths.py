"""Letting shorter columns be padded to a length whose programs are compiled already."""

import contextlib
import contextvars
from collections.abc import Iterator

_used = contextvars.ContextVar[set[int] | None]("lengths", default=None)


@contextlib.contextmanager
def reusing_lengths() -> Iterator[None]:
    """For a loop over subsamples, where a pass over padding costs less than a compilation."""
    token = _used.set(set())
    try:
        yield
    finally:
        _used.reset(token)


def reused(length: int, longest: int) -> int:
    """This length, or within `reusing_lengths` an earlier one between it and `longest`."""
    if (used := _used.get()) is not None:
        used.add(length := min((x for x in used if length <= x <= longest), default=length))
    return length
