"""Files with a camera-to-world pose on each line."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit import InputError
from graphkit.formats.outputs import is_output
from graphkit.formats.trajectories import PoseFile, nearest_times, read_poses

MAX_OFFSET = 0.03  # seconds between an image and its depth or pose


def tum_text(times: np.ndarray, poses: np.ndarray) -> bytes:
    """Format `times` [N] and camera-to-world `poses` [N, 4, 4] as a TUM trajectory file."""
    quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True)
    rows = np.column_stack([times, poses[:, :3, 3], quaternions])
    return "".join(
        ("{:.6f} " * 4 + "{:.8f} {:.8f} {:.8f} {:.8f}\n").format(*row) for row in rows
    ).encode()


def read_camera_poses(path: Path, allow_lost: bool = False) -> PoseFile:
    """Read a user's camera-to-world poses, which must cover every frame from the first on.

    Each line is a TUM row or a row-major 3x4 or 4x4 matrix (see `read_poses`). With `allow_lost`, a
    matrix of infinities or NaN becomes a pose of NaN instead of an error.
    """
    if path.name == "poses.txt" and is_output(path):
        raise InputError(
            f"{path} was written by graphkit predict, whose poses are estimates and run from the "
            "keyframe to each camera. Give camera-to-world poses: the true ones, or the "
            "trajectory.tum beside it."
        )
    file = read_poses(path, allow_lost=allow_lost)
    if file.frames is not None and file.frames[-1] != len(file.frames) - 1:
        raise InputError(f"{path} leaves frames out. Give a pose for every frame from 0 on.")
    return file


def poses_at(file: PoseFile, times: np.ndarray, may_have_more: bool = False) -> np.ndarray:
    """Return the poses [N, 4, 4] of the frames at `times` [N] seconds.

    They are taken in order if there is one for each frame, and otherwise by time. Set
    `may_have_more` for a video that is cut off, whose surplus poses are then dropped.
    """
    count = len(file.poses)
    if count == len(times):
        return file.poses
    counts = f"{file.path} has {count} poses for {len(times)} frames"
    if file.times is None:
        if may_have_more and count > len(times):
            return file.poses[: len(times)]
        raise InputError(f"{counts}. Give one line for each frame.")
    nearest = nearest_times(file.times, times, MAX_OFFSET)
    if (nearest < 0).any():
        raise InputError(
            f"{counts}, and none within {MAX_OFFSET} s of the frame at "
            f"{times[nearest.argmin()]:.3f} s. Give a line for each frame, or matching times."
        )
    return file.poses[nearest]
