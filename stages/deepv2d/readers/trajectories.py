"""Files with a camera-to-world pose on each line."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit import InputError
from graphkit.formats.outputs import is_output
from graphkit.formats.text import read_lines
from graphkit.formats.trajectories import nearest_times, read_tum
from graphkit.stages.deepv2d.readers.calibration import as_pose

MAX_OFFSET = 0.03  # seconds between an image and its depth or pose


def tum_text(times: np.ndarray, poses: np.ndarray) -> bytes:
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True)
    rows = np.column_stack([times, poses[:, :3, 3], quaternions])
    return "".join(
        ("{:.6f} " * 4 + "{:.8f} {:.8f} {:.8f} {:.8f}\n").format(*row) for row in rows
    ).encode()


class PoseFile:
    """A user's poses: TUM rows, or rows of 12 or 16 numbers."""

    def __init__(self, path: Path) -> None:
        self.path, self._times = path, None
        lines = read_lines(path)
        if path.name == "poses.txt" and is_output(path):
            raise InputError(
                f"{path} was written by graphkit predict, and its poses run from the keyframe to "
                "each camera. Give the trajectory.tum beside it."
            )
        if lines and len(lines[0].numbers()) in (12, 16):
            rows = [as_pose(line.numbers(), f"{path}, line {line.number}") for line in lines]
            self._poses = np.array(rows)
        elif lines and len(lines[0].numbers()) != 8:
            raise lines[0].error(
                "expected 't tx ty tz qx qy qz qw', or a matrix's 12 or 16 numbers on one line."
            )
        else:
            self._times, self._poses = read_tum(path)

    def at(self, times: np.ndarray, may_have_more: bool = False) -> np.ndarray:
        """The frames' poses: in order if there is one for each, or else by time.

        A video that is cut off `may_have_more` poses than frames.
        """
        count = len(self._poses)
        if count == len(times):
            return self._poses
        counts = f"{self.path} has {count} poses for {len(times)} frames"
        if self._times is None:
            if may_have_more and count > len(times):
                return self._poses[: len(times)]
            raise InputError(f"{counts}. Give one line for each frame.")
        nearest = nearest_times(self._times, times, MAX_OFFSET)
        if (nearest < 0).any():
            raise InputError(
                f"{counts}, and none within {MAX_OFFSET} s of the frame at "
                f"{times[nearest.argmin()]:.3f} s. Give a line for each frame, or matching times."
            )
        return self._poses[nearest]
