"""Named arrays in one .npz file, which is written whole or not at all, and checked when read."""

import errno
import hashlib
import os
import shutil
import uuid
import zipfile
from pathlib import Path

import numpy as np

from jdeconv._workflow.files.entries import Entries

#: It goes up only if an entry changes its meaning. Readers refuse new entries by themselves.
VERSION = 1


def write(path: Path, entries: Entries) -> None:
    """Replace the file in one step. It keeps its permissions, and a link to it stays a link."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise OSError(errno.EEXIST, "This is a folder or a device, and not a file", str(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    entries = {"format": np.array("jdeconv"), "version": np.array(VERSION)} | entries
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez_compressed(file, **entries, sha256=digest(entries))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.filename = error.filename and str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> Entries:
    """The entries of a whole file of a version that is known."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError(f"{path} is not a file from jd.save, or is damaged.")
        try:
            with zipfile.ZipFile(file) as archive:
                names = archive.namelist() if "format.npy" in archive.namelist() else []
                entries = {name.removesuffix(".npy"): _array(archive, name) for name in names}
        except Exception as error:
            # Bad bytes can surface as nearly any error of zipfile, zlib or NumPy's parser.
            raise damaged(path, "it is cut short, or holds something other than arrays") from error
    if str(entries.get("format")) != "jdeconv":
        raise ValueError(f"{path} is not a file from jd.save.")
    given = entries.get("version", np.array(0))
    version = None if given.ndim else given.item()
    if type(version) is int and version > VERSION:
        raise newer(path, f"format version {version}")
    if str(entries.pop("sha256", None)) != digest(entries) or version != VERSION:
        raise damaged(path, "it was changed after it was saved")
    return {name: x for name, x in entries.items() if name not in ("format", "version")}


def digest(entries: Entries) -> str:
    """A checksum of the names, types, shapes and values."""
    total = hashlib.sha256()
    for name, array in sorted(entries.items()):
        total.update(f"{name} {array.dtype.str} {list(array.shape)}\n".encode())
        total.update(array.tobytes())
    return total.hexdigest()


def damaged(path: Path, cause: str) -> ValueError:
    return ValueError(f"{path} is damaged: {cause}. Restore it, or fit and save again.")


def newer(path: Path, unknown: str) -> ValueError:
    return ValueError(
        f"{path} is from a newer release of jdeconv: this one does not know {unknown}. Upgrade "
        "jdeconv to load it."
    )


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)
