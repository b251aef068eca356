"""Recognising the files that a run was trained on, also as copies in another folder."""

import filecmp
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np


def among(files: Sequence[Path], others: Iterable[Path]) -> np.ndarray:
    """Return a bool array that says for each of `files` whether `others` has it, or a copy of it.

    A copy has the same name and the same bytes. Only files whose names and sizes agree are read.
    """
    names = {file.name for file in files}
    candidates: dict[tuple[str, int], list[Path]] = defaultdict(list)
    for other in others:
        if other.name in names:
            with suppress(OSError):
                candidates[other.name, other.stat().st_size].append(other)
    return np.array([_is_among(file, candidates) for file in files], bool)


def _is_among(file: Path, candidates: dict[tuple[str, int], list[Path]]) -> bool:
    """Return whether one of `candidates`, which are keyed by name and size, equals `file`."""
    try:
        alike = candidates.get((file.name, file.stat().st_size), [])
        return file in alike or any(filecmp.cmp(file, other, shallow=False) for other in alike)
    except OSError:  # the error is reported when the example is loaded
        return False
