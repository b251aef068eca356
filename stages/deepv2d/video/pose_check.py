"""Whether a user's poses agree with what the frames show."""

from pathlib import Path

import numpy as np

from graphkit import InputError, warn
from graphkit.stages.deepv2d.video.tracking.focal import sample_windows
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks

_MAX_ERROR = 3.0  # pixels: the median error that poses from another instrument may leave


def check_poses(tracks: Tracks, intrinsics: np.ndarray, poses: np.ndarray, file: Path) -> None:
    """Check world-to-camera `poses` [F, 4, 4], read from `file`, against the feature tracks.

    Raises `InputError` if they fit only when inverted, and warns if they fit badly. `intrinsics`
    are fx, fy, cx, cy at the size at which the frames were tracked.
    """

    def error(poses: np.ndarray) -> float:
        errors = [window.errors() for window in sample_windows(tracks, intrinsics, poses)]
        return float(np.median(np.concatenate(errors))) if sum(map(len, errors)) else 0.0

    given, inverted = error(poses), error(np.linalg.inv(poses))
    if inverted < min(_MAX_ERROR, given / 3) and given > 1:
        raise InputError(
            f"The poses in {file} seem inverted: they miss the tracked features by {given:.1f} "
            f"pixels, and their inverses by {inverted:.1f}. Give camera-to-world poses."
        )
    if given > _MAX_ERROR:
        warn(
            f"The poses in {file} miss the tracked features by {given:.1f} pixels, so the depth is "
            "probably wrong. They must be camera-to-world, with x right, y down and z forward, in "
            "step with the frames. Check the intrinsics too."
        )
