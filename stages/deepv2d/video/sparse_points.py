"""The tracked features as 3-D points with their observations, which is what COLMAP stores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphkit.stages.deepv2d.video.solving import SolvedVideo
from graphkit.stages.deepv2d.video.tracking.trajectory import _points

_MAX_ERROR = 2.0


class SparsePoints(NamedTuple):
    """P points and S observations. Each point has at least two, and at most one in a frame."""

    world: np.ndarray  # [P, 3]
    frame: np.ndarray  # [S], frame numbers
    point: np.ndarray  # [S], indices into `world`
    pixels: np.ndarray  # [S, 2], as the lens shows them, at the size of the tracked images


def sparse_points(solved: SolvedVideo, frames: Sequence[int]) -> SparsePoints:
    """Return the points that `frames`, which are placed frames of one shot, see."""
    tracks, poses, intrinsics = solved.video.tracks, solved.trajectory.poses, solved.lens.intrinsics
    world, rows, count = [np.zeros((0, 3))], [np.zeros((0, 4))], 0
    for shot in tracks.shots:
        known = {}
        for place, frame in enumerate(shot):
            bundle, camera = (
                _points(tracks, shot, place, poses[shot], intrinsics),
                np.linalg.inv(poses[frame]),
            )
            at = (bundle.rays() / bundle.inverse_depth[:, None]) @ camera[:3, :3].T + camera[:3, 3]
            good = bundle.inlier_counts() > 1
            known |= zip(tracks[frame].ids[good], at[good], strict=True)
        numbers = {key: count + n for n, key in enumerate(known)}
        count += len(known)
        world.append(np.reshape(list(known.values()), (-1, 3)))
        for frame in (f for f in frames if shot[0] <= f <= shot[-1] and tracks.followed[f]):
            seen = tracks[frame]
            rows.append(
                np.reshape(
                    [
                        (frame, numbers[i], *p)
                        for i, p in zip(seen.ids, seen.pixels, strict=True)
                        if i in numbers
                    ],
                    (-1, 4),
                )
            )
    points, table = np.vstack(world), np.vstack(rows)
    frame, point = table[:, :2].T.astype(int)
    own = np.einsum("sij,sj->si", poses[frame, :3, :3], points[point]) + poses[frame, :3, 3]
    kept = (
        np.linalg.norm(
            own[:, :2] / own[:, 2:] * intrinsics[:2] + intrinsics[2:] - table[:, 2:], axis=1
        )
        < _MAX_ERROR
    )
    kept &= np.bincount(point, kept, len(points))[point] > 1
    used, point = np.unique(point[kept], return_inverse=True)
    return SparsePoints(points[used], frame[kept], point, table[kept, 2:])
