"""The tracked features as 3-D points with their observations, which is what COLMAP stores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphkit.stages.deepv2d.video.solving import SolvedVideo

_MAX_ERROR = 2.0  # pixels, at the size of the tracked images


class SparsePoints(NamedTuple):
    """P points and S observations. Each point has at least two, and at most one in a frame."""

    world: np.ndarray  # [P, 3]
    frame: np.ndarray  # [S], frame numbers
    point: np.ndarray  # [S], indices into `world`
    pixels: np.ndarray  # [S, 2], as the lens shows them, at the size of the tracked images


def sparse_points(solved: SolvedVideo, frames: Sequence[int]) -> SparsePoints:
    """Return the points that `frames`, which are placed frames of one shot, see."""
    tracks, trajectory, lens = solved.video.tracks, solved.trajectory, solved.lens
    frames = [frame for frame in frames if tracks.followed[frame]]
    if not frames:
        return SparsePoints(np.zeros((0, 3)), np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2)))
    observed = [tracks[frame] for frame in frames]
    frame = np.repeat(frames, [len(each.ids) for each in observed])
    ids, point = np.unique(np.concatenate([each.ids for each in observed]), return_inverse=True)
    pixels = np.vstack([each.pixels for each in observed])

    # Each point is taken from the keyframe that measures its depth best.
    world, best = np.zeros((len(ids), 3)), np.zeros(len(ids))
    for view in trajectory.views:
        _, ours, theirs = np.intersect1d(ids, view.ids, return_indices=True)
        if len(ours) and trajectory.keyframes[view.frame]:
            worth = (view.reliable * view.points.inlier_counts())[theirs]
            better = worth > best[ours]
            world[ours[better]] = view.points.world()[theirs[better]]
            best[ours[better]] = worth[better]

    poses = trajectory.poses[:, :3]
    own = np.einsum("sij,sj->si", poses[frame, :, :3], world[point]) + poses[frame, :, 3]
    expected = own[:, :2] / own[:, 2:].clip(1e-9) * lens.intrinsics[:2] + lens.intrinsics[2:]
    errors = np.linalg.norm(expected - lens.undistort(pixels), axis=1)
    kept = (best[point] > 0) & (own[:, 2] > 0) & (errors < _MAX_ERROR)
    kept &= np.bincount(point, kept, len(ids))[point] > 1
    used, point = np.unique(point[kept], return_inverse=True)
    return SparsePoints(world[used], frame[kept], point, pixels[kept])
