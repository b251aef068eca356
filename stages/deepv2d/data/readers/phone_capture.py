"""The odometry.csv and camera_matrix.csv that the app Stray Scanner records from ARKit."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit import InputError
from graphkit.formats.text import Line, read_lines, read_text
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.readers.calibration import lens_of, read_lens
from graphkit.stages.deepv2d.data.readers.camera_files import NamedPoses, StatedLens

ODOMETRY = "odometry.csv"
_CAMERA_MATRIX = "camera_matrix.csv"
_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
_INTRINSICS = ("fx", "fy", "cx", "cy")


class PhoneCapture:
    """An odometry.csv, whose columns are found by their headings.

    The app turns ARKit's cameras about x before it writes them, so they have y down and z forward.
    Positions are in metres.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = read_lines(path)
        start = next((i for i, line in enumerate(lines) if _is_heading(line)), None)
        if start is None:
            raise InputError(
                f"{path} has no heading 'timestamp, frame, x, y, z, qx, qy, qz, qw'. Restore it."
            )
        self._separator = _separator(lines[start])
        self._headings = _cells(lines[start].text.lower(), self._separator)
        self._rows = [
            line for line in lines[start + 1 :] if any(_cells(line.text, self._separator))
        ]
        if not self._rows:
            raise InputError(f"{path} holds no poses. Copy the capture again.")

    @property
    def lens_file(self) -> Path | None:
        """The file with the intrinsics: this one if each row has them, or the one beside it."""
        if {*_INTRINSICS} <= {*self._headings}:
            return self.path
        beside = self.path.with_name(_CAMERA_MATRIX)
        return beside if beside.is_file() else None

    def lenses(self) -> list[StatedLens]:
        """Return each frame's calibration, or the capture's. They follow the camera's focus."""
        if self.lens_file != self.path:
            return [StatedLens("the camera", read_lens(self.path.with_name(_CAMERA_MATRIX)), None)]
        return [
            StatedLens(f"line {line.number}", lens_of(self.path, values, []), None)
            for line, values in zip(self._rows, self._table(_INTRINSICS), strict=True)
        ]

    def poses(self) -> NamedPoses:
        """Return the poses, named by their frame numbers in six digits."""
        table = self._table(("frame", *_POSE))
        for line, row in zip(self._rows, table, strict=True):
            if row[0] < 0 or row[0] % 1:
                raise line.error(f"the frame {row[0]:g} must be a whole number from 0 on.")
            if abs(row[4:] @ row[4:] - 1) > 0.1:
                raise line.error("qx, qy, qz and qw must be a unit quaternion.")
        cameras = rigid(Rotation.from_quat(table[:, 4:]).as_matrix(), table[:, 1:4])
        return NamedPoses([f"{frame:06.0f}" for frame in table[:, 0]], cameras)

    def _table(self, headings: Sequence[str]) -> np.ndarray:
        """Return the columns with the given `headings` as [rows, headings]."""
        columns = [self._headings.index(heading) for heading in headings]
        rows = []
        for line in self._rows:
            cells = _cells(line.text, self._separator)
            if len(cells) <= max(columns) or any(cells[len(self._headings) :]):
                raise line.error(
                    f"found {len(cells)} values under {len(self._headings)} headings. Correct or "
                    "remove the line."
                )
            rows.append(line.numbers(words=[cells[column] for column in columns]))
        return np.array(rows)


def is_odometry(path: Path) -> bool:
    """Return whether the text file `path` begins with a capture's heading, whatever its name."""
    first = enumerate(read_text(path).splitlines()[:10], 1)
    return any(_is_heading(Line(path, number, text)) for number, text in first)


def _is_heading(line: Line) -> bool:
    return {"frame", *_POSE} <= {*_cells(line.text[:1000].lower(), _separator(line))}


def _separator(heading: Line) -> str:
    return max(",;\t", key=heading.text.count)


def _cells(text: str, separator: str) -> list[str]:
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]
