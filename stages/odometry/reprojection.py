"""Checking a drive's poses by warping one frame onto another."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import cKDTree

from graphkit.geometry import BODY_TO_CAMERA
from graphkit.stages.odometry.drive import Drive
from graphkit.stages.odometry.poses import change_frame

_MIN_METRES = 1.0  # between two frames, so that the hypotheses differ clearly
_MAX_FRAMES_APART = 5
#: Points below this z are dropped: the rings on the ground move with the sensor and show no motion.
_ABOVE_GROUND = -1.2
_MAX_POINTS = 20_000
_IMAGE_SIZE = (96, 320)
_CAMERA_HEIGHT = 1.65


@dataclass(frozen=True)
class Mismatch:
    """The error after warping one frame onto another, under three hypotheses about the poses.

    It is in metres for scans, and in grey levels on the road for images.
    """

    as_given: float
    inverted: float  # reading each pose as world to camera
    no_motion: float  # assuming no motion


def pose_mismatch(drive: Drive, pairs: int) -> Mismatch | None:
    """Return the median mismatch over up to `pairs` pairs of the drive's frames.

    Returns None if no pair is usable, as when the vehicle hardly moves.
    """
    compare = _road_mismatch if drive.options.is_camera else _scan_mismatch
    mismatches = []
    for first, second in _moving_pairs(drive.poses, pairs):
        one, other = drive.poses[first], drive.poses[second]
        hypotheses = np.array([np.linalg.inv(one) @ other, one @ np.linalg.inv(other), np.eye(4)])
        if found := compare(drive, first, second, hypotheses):
            mismatches.append(found)
    return Mismatch(*np.median(mismatches, axis=0).tolist()) if mismatches else None


def _moving_pairs(poses: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Return up to `count` pairs of frame indices, a few frames and more than 1 m apart.

    `poses` [N, 4, 4] are the frames' poses in the world, in metres.
    """
    pairs = []
    for first in np.unique(np.linspace(0, len(poses) - 2, count, endpoint=False).astype(int)):
        following = poses[first : first + _MAX_FRAMES_APART + 1, :3, 3]
        far = np.flatnonzero(np.linalg.norm(following - following[0], axis=1) > _MIN_METRES)
        if len(far):
            pairs.append((int(first), int(first + far[0])))
    return pairs


def _scan_mismatch(drive: Drive, first: int, second: int, steps: np.ndarray) -> list[float]:
    """Return the mean distance from scan `second` to scan `first` under each of `steps`.

    `steps` [K, 4, 4] are candidate transforms from the second to the first. Each point's distance
    to its nearest neighbour is capped at 1 m. Returns [] if there are too few points.
    """
    reference, moved = (
        _points_above_ground(drive.scan(first)),
        _points_above_ground(drive.scan(second)),
    )
    if min(len(reference), len(moved)) < 50:
        return []
    tree, moved = cKDTree(reference), moved[:: 1 + len(moved) // 2000]
    landed = (moved @ step[:3, :3].T + step[:3, 3] for step in steps)
    return [tree.query(points, distance_upper_bound=1)[0].clip(max=1).mean() for points in landed]


def _points_above_ground(scan: np.ndarray) -> np.ndarray:
    """Return a subsample [n, 3] of a scan's points above the ground and 2.5 to 30 m away."""
    reach = np.hypot(scan[:, 0], scan[:, 1])
    points = scan[(scan[:, 2] > _ABOVE_GROUND) & (reach > 2.5) & (reach < 30), :3]
    return points[:: 1 + len(points) // _MAX_POINTS]


def _road_mismatch(drive: Drive, first: int, second: int, steps: np.ndarray) -> list[float]:
    """Return the mean grey-level error on a patch of level road under each of `steps`.

    `steps` [K, 4, 4] are candidate transforms from frame `second` to frame `first`. Returns [] if
    the intrinsics are unknown or too little of the patch is in view.
    """
    camera = drive.intrinsics(_IMAGE_SIZE)
    if camera is None:
        return []
    right, ahead = (grid.ravel() for grid in np.mgrid[-3:3:60j, 8:16:40j])
    road = np.stack([right, np.full_like(right, _CAMERA_HEIGHT), ahead, np.ones_like(right)])

    def sample(grey: np.ndarray, points: np.ndarray) -> np.ndarray:
        x, y, depth = camera @ points[:3]
        depth = np.where(depth > 1, depth, np.nan)
        return map_coordinates(grey, np.nan_to_num([y, x] / depth, nan=-1), order=1, cval=np.nan)

    earlier, later = (drive.image(n, _IMAGE_SIZE).mean(axis=2) for n in (first, second))
    seen = sample(later, road)
    errors = np.abs([sample(earlier, s @ road) - seen for s in change_frame(steps, BODY_TO_CAMERA)])
    # A wrong hypothesis may move the road out of view. Score that like unrelated pixels.
    worst = np.abs(seen - np.roll(seen, len(seen) // 2))
    errors = np.where(np.isnan(errors), worst, errors)[:, np.isfinite(worst)]
    return errors.mean(axis=1).tolist() if errors.shape[1] > 100 else []
