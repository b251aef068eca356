"""Pairing estimated poses with true ones: by time, by frame number, or line by line."""

from pathlib import Path

import numpy as np

from graphkit import InputError, warn
from graphkit.formats.trajectories import PoseFile, nearest_times, read_poses
from graphkit.stages.odometry.metrics import Track
from graphkit.stages.odometry.time_files import read_seconds

_MAX_OFFSET = 0.01  # seconds, as in evo


def pair_trajectories(estimate_file: Path, truth_file: Path) -> tuple[Track, int]:
    """Read two pose files and pair their poses. Return the track and the number of true poses.

    Poses are paired by time or frame number where the files allow it, and otherwise line by line.
    Raises InputError if they cannot be paired.
    """
    estimate, truth = read_poses(estimate_file), read_poses(truth_file)
    count = len(truth.poses)
    if truth.frames is not None and truth.frames[-1] != count - 1:
        raise InputError(f"{truth_file} leaves frames out. The truth needs every frame from 0 on.")
    if len(estimate.poses) < 2:
        raise InputError(f"{estimate_file} has one pose. A trajectory takes at least two.")
    if estimate.times is not None and truth.times is not None:
        ours, theirs = _by_time(estimate, estimate.times, truth, truth.times)
        return Track.from_common_start(truth.poses[theirs], estimate.poses[ours]), count
    frames, poses = estimate.frames, estimate.poses
    if estimate.times is not None and not (estimate.times % 1).any():
        frames = estimate.times.astype(np.int64)
    elif estimate.times is not None and (times := _times_beside(truth)) is not None:
        ours, frames = _by_time(estimate, estimate.times, truth, times)
        poses = poses[ours]
    if frames is None and len(poses) != count:
        raise InputError(
            f"{estimate_file} has {len(poses)} poses and {truth_file} has {count}, "
            "so they cannot be paired by position. "
            "Start each line of the estimate with its frame's number; or give both as TUM files, "
            "or a TUM estimate and the truth's times.txt, to pair them by time."
        )
    if frames is not None and not 0 <= frames[0] <= frames[-1] < count:
        raise InputError(
            f"{estimate_file} goes on to frame {frames[-1]}, but {truth_file} ends with frame "
            f"{count - 1}. Give the true poses of the same sequence."
        )
    return Track.from_common_start(truth.poses, poses, frames), count


def _times_beside(truth: PoseFile) -> np.ndarray | None:
    """Return the times of a KITTI pose file, or None if no `times.txt` of its length is found.

    For poses/09.txt, look in sequences/09 and then beside the file.
    """
    folder = truth.path.absolute().parent
    files = (folder.parent / "sequences" / truth.path.stem / "times.txt", folder / "times.txt")
    found = (read_seconds(file) for file in files if file.is_file())
    return next((times for times in found if len(times) == len(truth.poses)), None)


def _by_time(
    estimate: PoseFile, ours: np.ndarray, truth: PoseFile, theirs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair poses by nearest time, and return the paired indices into `estimate` and into `truth`.

    `ours` and `theirs` are their times in seconds. Each pose of the shorter file takes the nearest
    of the other, or is skipped with a warning if none is within 0.01 s.
    """
    is_shorter = len(ours) <= len(theirs)
    short, long = (ours, theirs) if is_shorter else (theirs, ours)
    nearest = nearest_times(long, short, _MAX_OFFSET)
    kept = np.flatnonzero(nearest >= 0)
    if len(kept) < 2:
        raise InputError(
            f"The times of {estimate.path} ({ours[0]:.2f} to {ours[-1]:.2f} s) are not within "
            f"{_MAX_OFFSET} s of those of {truth.path} ({theirs[0]:.2f} to {theirs[-1]:.2f} s). "
            "Give both in seconds of the same clock."
        )
    if len(kept) < len(short):
        warn(
            f"Skipped {len(short) - len(kept)} of {len(short)} poses of "
            f"{(estimate if is_shorter else truth).path}, "
            f"which have no partner within {_MAX_OFFSET} s."
        )
    return (kept, nearest[kept]) if is_shorter else (nearest[kept], kept)
