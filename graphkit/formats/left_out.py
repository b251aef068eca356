"""Counting and naming the pictures and scans in a data folder that a reader does not use."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from graphkit.errors import counted, name_some
from graphkit.formats.files import natural_key
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.outputs import is_output
from graphkit.notices import warn

__all__ = [
    "ANY_PICTURE",
    "ANY_SCAN",
    "DECODED_PICTURES",
    "files_besides",
    "warn_of_left_out",
    "warn_of_other_frames",
]

_RARER_PICTURES = (".gif", ".jfif", ".jpe", ".avif", ".jp2", ".tga", ".pnm", ".pbm")
#: The suffixes of the pictures that `read_rgb` can decode.
DECODED_PICTURES = tuple(dict.fromkeys([*IMAGE_SUFFIXES, *_RARER_PICTURES]))
#: Every usual suffix of a picture, whether or not it can be read.
ANY_PICTURE = (
    *DECODED_PICTURES,
    *(".heic", ".heif", ".jxl", ".exr", ".hdr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"),
)
#: Every usual suffix of a point cloud. Only .bin is read.
ANY_SCAN = (".bin", ".pcd", ".ply", ".las", ".laz", ".npy", ".xyz", ".bin.gz")

#: The names of folders whose pictures belong to examples, and are not examples themselves.
_DERIVED = re.compile(
    r"((train|val|valid|test)_?)?(masks?|labels?|annot|annotations?)|ann|ann_dir|gt|gtfine|gtcoarse"
    r"|depth|sp_seg|segmentation(class|object).*|__macosx",
    re.IGNORECASE,
)
_DEEPEST = 6  # levels of subfolders


def files_besides(folder: Path, suffixes: Collection[str], used: Iterable[Path]) -> list[Path]:
    """List the files below `folder` that have one of the lower-case `suffixes` and are not `used`.

    `used` may also hold whole folders. Hidden files, graphkit's own results, and subfolders of
    labels or depth do not count. The result is in natural order.
    """
    names: dict[str, set[str]] = {}
    for path in used:
        parent, name = os.path.split(path)
        names.setdefault(parent, set()).add(name)
    by_place: dict[str, set[str]] = {}
    for parent, own in names.items():
        by_place.setdefault(os.path.realpath(parent), set()).update(own)
    found = _walk(folder, tuple(suffixes), by_place, set(), _DEEPEST)
    return sorted(
        (file for file in found if not is_output(file)), key=lambda f: natural_key(str(f))
    )


def warn_of_left_out(folder: Path, files: Collection[Path], noun: str, reason: str) -> None:
    """Count and name the `files` below `folder` in one warning, unless there are none.

    `noun` is what one of them is called, and `reason` a sentence on which files are read.
    """
    if files:
        names = name_some((os.path.relpath(file, folder) for file in files), 3)
        warn(f"Skipped {counted(len(files), noun)} in {folder}: {names}. {reason}")


def warn_of_other_frames(folder: Path, frames: Iterable[Path], of_scans: bool = False) -> None:
    """Warn of the pictures, or else the scans, below `folder` that are not among its `frames`."""
    noun, every, read = (
        ("scan", ANY_SCAN, [".bin"]) if of_scans else ("picture", ANY_PICTURE, IMAGE_SUFFIXES)
    )
    reason = f"Only {', '.join(read)} files that lie directly in that folder are read."
    warn_of_left_out(folder, files_besides(folder, every, frames), noun, reason)


def _walk(
    folder: Path, endings: tuple[str, ...], used: dict[str, set[str]], seen: set[str], depth: int
) -> Iterator[Path]:
    """Yield the files that have one of the `endings`, in `folder` and `depth` levels below it.

    `used` has the names to pass over, by their folder's real path. `seen` collects the real paths
    of the folders, so that links do not lead to any of them twice.
    """
    if (place := os.path.realpath(folder)) in seen:
        return
    seen.add(place)
    known = used.get(place, ())
    try:
        with os.scandir(folder) as listing:
            entries = [e for e in listing if e.name not in known and not e.name.startswith(".")]
    except OSError:  # an unreadable folder beside the data is no reason to refuse the data
        return
    for entry in entries:
        if not entry.is_dir():
            if entry.name.lower().endswith(endings):
                yield folder / entry.name
        elif depth and not _DERIVED.fullmatch(entry.name):
            yield from _walk(folder / entry.name, endings, used, seen, depth - 1)
