"""Listing and reading users' files, and writing graphkit's own atomically."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from graphkit.errors import InputError
from graphkit.formats.space import writing_in

__all__ = ["list_files", "list_folders", "natural_key", "read_bytes", "unreadable"]


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that compares digits as numbers, so frame2 comes before frame10."""
    parts = re.split(r"([0-9]+)", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def list_files(folder: Path, suffixes: Collection[str], recursive: bool = False) -> list[Path]:
    """List the entries of `folder` that end in one of the lower-case `suffixes`, in any case.

    They come in `natural_key` order, without hidden files. A subfolder with such a name is listed
    too, unless `recursive`: then the folder's own files are followed by those of each subfolder.
    """
    endings = tuple(suffixes)
    if recursive:
        return list(_files_below(folder, endings, frozenset()))
    return [folder / e.name for e in _entries(folder) if e.name.lower().endswith(endings)]


def list_folders(folder: Path) -> list[Path]:
    """List the folders directly inside `folder` in `natural_key` order, without hidden ones."""
    return [folder / entry.name for entry in _entries(folder) if entry.is_dir()]


def read_bytes(path: Path, max_bytes: int | None = None) -> bytes:
    """Read a whole file. Raise InputError if it is unreadable or larger than `max_bytes`."""
    try:
        with path.open("rb") as file:
            content = file.read(-1 if max_bytes is None else max_bytes + 1)
    except OSError as error:
        raise unreadable(path, error) from None
    if max_bytes is not None and len(content) > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes:,} bytes. Is it the right file?")
    return content


def starts_with(path: Path, opening: bytes, *, or_part: bool = False) -> bool:
    """Return whether a file starts with `opening`, reading its CRLF line endings as LF.

    With `or_part`, a file that holds only the first part of `opening` also counts, since a killed
    process can leave one.
    """
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = with_line_feeds(file.read(2 * len(opening)))[: len(opening)]
    return opening.startswith(start) if or_part else start == opening


def with_line_feeds(content: bytes) -> bytes:
    """Replace CRLF with LF, which undoes git's `autocrlf`."""
    return content.replace(b"\r\n", b"\n")


def unreadable(path: Path, error: OSError) -> InputError:
    """Return the InputError to raise when reading `path` has failed with `error`."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"{path} does not exist. Check the path, or restore the file.")
    return InputError(f"Cannot read {path}: {error.strerror or error}.")


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` so that even a killed process leaves the old file or the whole new one."""
    with replacing(path) as temporary:
        write_synced(temporary, content)


def write_synced(path: Path, content: bytes) -> None:
    """Write `content` to `path`, and return only once it is on the disk (fsync)."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` unless the block raises."""
    temporary = path.with_name(f".{path.name}.partial")
    temporary.unlink(missing_ok=True)  # a symlink by that name would redirect the write
    try:
        with writing_in(path.parent):
            yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _files_below(folder: Path, endings: tuple[str, ...], above: frozenset[Path]) -> Iterator[Path]:
    """Yield the files at any depth in `folder` that have one of the `endings`.

    Links are followed, except back to one of the resolved folders `above`.
    """
    if (place := folder.resolve()) in above:
        return
    entries = _entries(folder)
    for entry in entries:
        if entry.name.lower().endswith(endings) and not entry.is_dir():
            yield folder / entry.name
    for entry in entries:
        if entry.is_dir():
            yield from _files_below(folder / entry.name, endings, above | {place})


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """List a folder in natural order, without __MACOSX and hidden entries such as .DS_Store."""
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise unreadable(folder, error) from None
    return sorted(kept, key=lambda entry: natural_key(entry.name))
