"""Recognising graphkit's weight exports by their metadata, when they lack `mark_output`'s mark."""

import zipfile
from pathlib import Path
from typing import get_args

import h5py

from graphkit.weights.hdf5 import ROLE_ATTRIBUTE
from graphkit.weights.locate import part
from graphkit.weights.record import Role, is_record


def is_export(output: Path, format: str) -> bool:
    """Return whether `output` holds the variable roles that graphkit stores in that format.

    Graph formats have no such metadata, so they are known only by their mark. The result is False
    for them, for an unreadable file, and for any `format` but "h5", "npz" or "ckpt".
    """
    try:
        match format:
            case "h5":
                with h5py.File(output, "r", locking=False) as file:
                    return bool(file.visititems(lambda _, x: ROLE_ATTRIBUTE in x.attrs or None))
            case "npz":
                with zipfile.ZipFile(output) as archive:
                    return any(m.comment.decode() in get_args(Role) for m in archive.infolist())
            case "ckpt":
                return is_record(part(output, ".json"))
            case _:
                return False
    except (OSError, ValueError, zipfile.BadZipFile):
        return False
