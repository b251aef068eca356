"""Folders with one numbered file per frame, and tables with one row per frame."""

import re
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.formats.files import list_files
from graphkit.formats.frames import by_frame

_NUMBERED = re.compile(r"\D*(\d{1,10})")  # longer numbers are time stamps, which do not count up


class FrameFiles:
    """A folder's frame files in order, as `paths`, numbered from `first` to `last`.

    A gap in the numbers raises InputError, unless `part` is given. Then the files are split at the
    gaps into `parts`, `paths` is the part with that index, and `missing` counts the absent frames.
    `listed` are all files with one of the suffixes, and `unnumbered` those of them that are left
    out for having no number, when most have one.
    """

    def __init__(self, folder: Path, suffixes: Collection[str], part: int | None = None) -> None:
        paths = list_files(folder, suffixes)
        if not paths:
            raise InputError(f"{folder} has no frames ({', '.join(suffixes)}). Check the path.")
        digits = {path: match[1] for path in paths if (match := _NUMBERED.fullmatch(path.stem))}
        if 2 * len(digits) > len(paths):  # most are numbered, so ignore the others
            frames = by_frame(list(digits), digits.__getitem__)
            numbered = sorted((int(number), path) for number, path in frames.items())
        else:
            numbered = list(enumerate(paths))
        self.listed = paths
        self.unnumbered = [
            path for path in paths if path not in digits and len(numbered) < len(paths)
        ]
        starts = [0]
        for place, ((number, path), (following, next_path)) in enumerate(pairwise(numbered), 1):
            if following > number + 1 and part is not None:
                starts.append(place)
            elif following > number + 1:
                raise InputError(
                    f"{folder}: frame {number + 1} is missing, between {path.name} and "
                    f"{next_path.name}. Restore it, or split the sequence there."
                )
        self.parts = [numbered[start:stop] for start, stop in pairwise([*starts, len(numbered)])]
        self.missing = numbered[-1][0] - numbered[0][0] + 1 - len(numbered)
        numbered = self.parts[part or 0]
        self.folder = folder
        self.paths = [path for _, path in numbered]
        self.first, self.last = numbered[0][0], numbered[-1][0]

    def rows(self, table: np.ndarray, source: Path, what: str) -> np.ndarray:
        """Return these frames' rows of `table`, which covers either just them or the whole drive.

        If it is too short, raise InputError naming the file `source` and `what` its rows are.
        """
        if len(table) == len(self.paths):
            return table
        if len(table) <= self.last:
            raise InputError(
                f"{source} has {len(table)} {what}, but {self.folder} has {len(self.paths)} frames "
                f"({self.first} to {self.last}). It needs one line for each frame."
            )
        return table[self.first : self.last + 1]
