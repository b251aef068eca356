"""Telling a file's format from its bytes, since names like `model.ckpt` are given to anything."""

from pathlib import Path
from typing import Literal

from graphkit.errors import InputError
from graphkit.formats.files import unreadable

FileKind = Literal["h5", "npz", "v1", "other"]

_TABLE_FOOTER = bytes.fromhex("57fb808b247547db")  # ends a V1 checkpoint, and a V2 index
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_PICKLE_SUFFIXES = (".pkl", ".pickle")


def file_kind(path: Path) -> FileKind:
    """Return a file's format: "h5", "npz", "v1" (a V1 checkpoint) or "other", such as a graph.

    Raise InputError for an empty file, a Git LFS pointer, or a pickle under any name.
    """
    try:
        with path.open("rb") as file:
            head = file.read(128)
            file.seek(max(0, path.stat().st_size - len(_TABLE_FOOTER)))
            tail = file.read()
    except OSError as error:
        raise unreadable(path, error) from None
    if not head:
        raise InputError(f"{path} is empty. Copy or download it again.")
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run 'git lfs pull'.")
    if tail == _TABLE_FOOTER:
        return "v1"
    if (
        head.startswith(_PICKLE_STARTS)
        or path.suffix.lower() in _PICKLE_SUFFIXES
        or (head.startswith(b"\x93NUMPY") and b"'|O'" in head)
    ):
        raise pickle_refusal(path)
    if head.startswith(b"\x89HDF"):
        return "h5"
    return "npz" if head.startswith(b"PK") else "other"


def pickle_refusal(path: Path) -> InputError:
    """Return the error that explains why the pickle at `path` is not loaded."""
    return InputError(
        f"{path} holds a pickle, and loading one runs whatever code is in it. If you trust it, "
        "load it yourself and save its arrays by name with numpy.savez."
    )
