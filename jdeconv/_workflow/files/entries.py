"""The words in which `kinds.py` says which entries of a file hold which fields.

Each `Layout` turns a value into named arrays, and back. A bare name stands for one array of
numbers, and a tuple of layouts for a tuple.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jdeconv._base.pytree import Pytree

#: Arrays by name. Reading removes them, so that what is left over is what was not understood.
Entries = dict[str, Any]


class UnknownError(ValueError):
    """A file has a name that this release does not know."""


class Layout:
    def names(self) -> list[str]:
        """The entries that it may write. The first is there whenever any is."""
        raise NotImplementedError

    def write(self, value: Any, entries: Entries, at: str) -> None:
        """Add the value's entries, with `at` before their names."""
        raise NotImplementedError

    def read(self, entries: Entries, at: str) -> Any:
        raise NotImplementedError


class Entry(Layout):
    """One array of these NumPy kinds. A value of another type is `encode`d and `decode`d."""

    def __init__(
        self,
        name: str,
        kinds: str = "biufc",
        decode: Callable[[Any], Any] = lambda array: array,
        encode: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        self.name, self.kinds, self.decode, self.encode = name, kinds, decode, encode

    def names(self) -> list[str]:
        return [self.name]

    def write(self, value: Any, entries: Entries, at: str) -> None:
        array = np.asarray(self.encode(value))
        if array.dtype.kind not in self.kinds:
            raise TypeError(f"{at}{self.name} cannot be saved, since it is {value!r}.")
        entries[at + self.name] = array

    def read(self, entries: Entries, at: str) -> Any:
        array = entries.pop(at + self.name)
        if array.dtype.kind not in self.kinds:
            raise TypeError(f"{at}{self.name} has the type {array.dtype}")
        return self.decode(array)


def plain(name: str, kind: type) -> Entry:
    """A Python number, truth value or text, or a tuple of them."""

    def decode(array: np.ndarray) -> Any:
        return tuple(array.tolist()) if array.ndim else array.item()

    return Entry(name, np.dtype(kind).kind, decode)


def choice(name: str, options: dict[str, Any]) -> Entry:
    """One of some objects, by its key. This is the only way in which a file can pick a class."""

    def decode(array: np.ndarray) -> Any:
        if array.item() not in options:
            raise UnknownError(f"the {name} {array.item()!r}")
        return options[array.item()]

    return Entry(name, "U", decode, lambda x: next(k for k in options if options[k] is x))


class Always(Layout):
    """A field that has just one value here, and so needs no entry. Any other is refused."""

    def __init__(self, value: Any, checked: bool = True) -> None:
        self.value, self.checked = value, checked

    def names(self) -> list[str]:
        return []

    def write(self, value: Any, entries: Entries, at: str) -> None:
        if self.checked and (type(value) is not type(self.value) or value != self.value):
            raise TypeError(f"The file format has no place for {value!r}.")

    def read(self, entries: Entries, at: str) -> Any:
        return self.value


class Group(Layout):
    """Several layouts, which hold what `split` makes of a value, and give it back to `join`."""

    def __init__(self, parts: Any, split: Callable[[Any], Any], join: Callable[..., Any]) -> None:
        self.parts, self.split, self.join = [layout(part) for part in parts], split, join

    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names()]

    def write(self, value: Any, entries: Entries, at: str) -> None:
        for part, piece in zip(self.parts, self.split(value), strict=True):
            part.write(piece, entries, at)

    def read(self, entries: Entries, at: str) -> Any:
        return self.join(*[part.read(entries, at) for part in self.parts])


class Fields(Group):
    """An object, with a layout for each field. Only their entries show in the file."""

    def __init__(self, cls: type, /, **fields: Any) -> None:
        super().__init__(fields.values(), self._split, self._join)
        self.cls, self.fields = cls, list(fields)

    def declared(self) -> list[str]:
        """The fields that the class has."""
        if dataclasses.is_dataclass(self.cls):
            return [field.name for field in dataclasses.fields(self.cls)]
        return list(self.cls._fields)  # type: ignore[attr-defined]

    def _split(self, value: Any) -> list[Any]:
        if unknown := set(self.declared()) - set(self.fields):
            raise TypeError(f"The file format lacks {self.cls.__name__}.{min(unknown)}.")
        return [getattr(value, name) for name in self.fields]

    def _join(self, *values: Any) -> Any:
        given = dict(zip(self.fields, values, strict=True))
        given = {name: given[name] for name in self.declared()}
        if issubclass(self.cls, Pytree):
            # A constructor would refuse a stack of laws.
            return object.__new__(self.cls).replace(**given)
        return self.cls(**given)


class Maybe(Layout):
    """None has no entries. A new field must be of this sort, since older files lack it."""

    def __init__(self, part: Any) -> None:
        self.parts = [layout(part)]

    def names(self) -> list[str]:
        return self.parts[0].names()

    def write(self, value: Any, entries: Entries, at: str) -> None:
        if value is not None:
            self.parts[0].write(value, entries, at)

    def read(self, entries: Entries, at: str) -> Any:
        return self.parts[0].read(entries, at) if at + self.names()[0] in entries else None


class Under(Layout):
    """A layout whose names start with `folder/`."""

    def __init__(self, folder: str, part: Any) -> None:
        self.prefix, self.parts = f"{folder}/", [layout(part)]

    def names(self) -> list[str]:
        return [self.prefix + name for name in self.parts[0].names()]

    def write(self, value: Any, entries: Entries, at: str) -> None:
        self.parts[0].write(value, entries, at + self.prefix)

    def read(self, entries: Entries, at: str) -> Any:
        return self.parts[0].read(entries, at + self.prefix)


class Several(Layout):
    """A tuple of any length, in `folder/0/`, `folder/1/` and so on."""

    def __init__(self, folder: str, part: Any) -> None:
        self.folder, self.parts = folder, [layout(part)]

    def names(self) -> list[str]:
        return self._item(0).names()

    def write(self, value: Any, entries: Entries, at: str) -> None:
        for k, item in enumerate(value):
            self._item(k).write(item, entries, at)

    def read(self, entries: Entries, at: str) -> Any:
        found: list[Any] = []
        while (item := self._item(len(found)).read(entries, at)) is not None:
            found.append(item)
        return tuple(found)

    def _item(self, k: int) -> Layout:
        return Maybe(Under(f"{self.folder}/{k}", self.parts[0]))


class AnyKind(Layout):
    """An object of one of these kinds, which the entry `kind` names."""

    def __init__(self, kinds: dict[str, Any]) -> None:
        self.by_kind, self.kind = kinds, choice("kind", kinds)

    def names(self) -> list[str]:
        return self.kind.names()

    def write(self, value: Any, entries: Entries, at: str) -> None:
        cls = type(value)
        found = next((kind for kind in self.by_kind.values() if kind.cls is cls), None)
        if found is None:
            own = isinstance(value, Pytree) and not cls.__module__.startswith("jdeconv.")
            raise TypeError(
                f"{cls.__name__} is your own class, and a file holds no code. Save the numbers "
                "that make it, and build it again from them."
                if own
                else "save takes a fit, a stack of fits, a summary or a built-in observation, "
                f"but got {cls.__name__}. For posteriors, save their fit, or use to_frame()."
            )
        self.kind.write(found, entries, at)
        found.write(value, entries, at)

    def read(self, entries: Entries, at: str) -> Any:
        return self.kind.read(entries, at).read(entries, at)


def layout(part: Any) -> Layout:
    if isinstance(part, tuple):
        return Group(part, tuple, lambda *values: values)
    return Entry(part) if isinstance(part, str) else part
