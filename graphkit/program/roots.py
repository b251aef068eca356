"""The folders that hold a program's source, and the Python files in them."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphkit.program.sources import is_installed

#: A folder with this many entries, and no Python file among them, holds data.
_DATA_ENTRIES = 300


def default_roots(script: Path | None) -> list[Path]:
    """Return the script's folder, and the working folder if that holds it. None means `-m`."""
    working = Path.cwd()
    if script is None:
        return [working]
    folder = script.resolve() if script.is_dir() else script.resolve().parent
    # Containers start in `/`, which holds everything but is no program's folder.
    return [folder, working] if working in folder.parents[:-1] else [folder]


def python_files(roots: Iterable[Path]) -> Iterator[Path]:
    """Yield each Python file under `roots` once, those nearest to the first root first.

    Hidden folders, Python environments, links to folders and folders of data are left out.
    """
    seen = set[Path]()
    for root in roots:
        folders = [root]
        for folder in folders:  # which grows
            if folder in seen:
                continue
            seen.add(folder)
            for entry in _entries(folder, is_root=folder == root):
                if entry.is_dir(follow_symlinks=False):
                    if not _is_foreign(Path(entry)):
                        folders.append(Path(entry))
                elif entry.name.endswith(".py") and entry.is_file():
                    yield Path(entry)


def _entries(folder: Path, is_root: bool) -> list[os.DirEntry[str]]:
    """Return the entries of `folder` that are not hidden, or none if it holds data."""
    try:
        with os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, _DATA_ENTRIES))
            has_source = any(entry.name.endswith(".py") for entry in entries)
            if len(entries) == _DATA_ENTRIES and not (is_root or has_source):
                return []
            entries += listing
    except OSError:
        return []  # the program cannot import from it either
    return sorted((each for each in entries if each.name[0] != "."), key=lambda each: each.name)


def _is_foreign(folder: Path) -> bool:
    """Return whether `folder` is a Python environment, or holds installed packages."""
    marks = (folder / "pyvenv.cfg", folder / "conda-meta")
    return is_installed(str(folder)) or any(map(os.path.exists, marks))
