"""`save` and `load`."""

import os
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jdeconv._base.metadata import index_of
from jdeconv._base.status import Check, Status
from jdeconv._base.tracing import is_traced
from jdeconv._workflow.files import archive
from jdeconv._workflow.files.entries import Entries, Maybe, UnknownError, plain
from jdeconv._workflow.files.kinds import ANY
from jdeconv._workflow.frozen import Frozen, frozen, thawed

_FROZEN = Maybe(plain("frozen", bool))
_TURN_ON = "jax.config.update('jax_enable_x64', True)"


def save(path: str | os.PathLike[str], fit: Any) -> None:
    """Write a fit, a stack of fits, a summary or a built-in observation to one .npz file.

    The file holds no code, and later releases can read it. It is written under exactly this name,
    and replaces any other in one step.

    >>> import pathlib, tempfile, jdeconv as jd
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jd.save(path := pathlib.Path(folder, "noise.npz"), jd.noise.Laplace(sd=0.5))
    ...     print(jd.load(path))
    Laplace(sd=0.5)
    """
    path = _path(path)
    if is_traced(fit):
        raise TypeError("Only a finished fit can be saved. Save it outside jit, vmap and grad.")
    entries: Entries = {}
    _FROZEN.write(isinstance(fit, Frozen) or None, entries, "")
    ANY.write(thawed(fit), entries, "")
    archive.write(path, entries)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in the file is run or imported.

    A file that is damaged, is of another kind or is from a newer release raises `ValueError`.
    Where x64 is off, a float64 fit is rounded to float32 with a warning, or is refused if that
    would spoil it.
    """
    entries = archive.read(path := _path(path))
    try:
        freeze, found = _FROZEN.read(entries, ""), ANY.read(entries, "")
        if entries:
            raise UnknownError(f"the entry {min(entries)!r}")
    except UnknownError as error:
        raise archive.newer(path, str(error)) from None
    except KeyError as error:
        raise archive.damaged(path, f"it lacks {error}") from None
    except (TypeError, ValueError, IndexError, RecursionError) as error:
        raise archive.damaged(path, str(error)) from error

    # A stated law stays on the host, as when it is made, where float64 needs no x64.
    parts, structure = jax.tree.flatten(found, _is_computed)
    if not jax.config.read("jax_enable_x64"):
        _allow_rounding(list(filter(_is_computed, parts)), path)
    found = jax.tree.unflatten(structure, [_on_device(x) if _is_computed(x) else x for x in parts])
    return frozen(found) if freeze else found


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"The first argument must be a path, but got {type(path).__name__}.")
    return Path(path)


def _is_computed(part: Any) -> bool:
    return isinstance(getattr(part, "check", None), Check)


def _on_device(part: Any) -> Any:
    return jax.tree.map(lambda x: jax.device_put(x) if index_of(x) is None else x, part)


def _allow_rounding(parts: list[Any], path: Path) -> None:
    doubles = [x for x in jax.tree.leaves(parts) if x.dtype in (np.float64, np.complex128)]
    if not doubles:
        return
    sizes = [np.max(np.abs(x), where=np.isfinite(x), initial=0) for x in doubles]
    offset = any(np.any(part.check.status == Status.NEEDS_X64) for part in parts)
    if offset or any(size > 1e38 or 0 < size < 1e-37 for size in sizes):
        raise ValueError(
            f"{path} holds a float64 fit whose offset or scale is beyond float32. Turn x64 on "
            f"before loading it: {_TURN_ON}."
        )
    warnings.warn(
        f"{path} holds a float64 fit, which is rounded to float32. To keep its precision, turn "
        f"x64 on before loading it: {_TURN_ON}.",
        stacklevel=4,
    )
