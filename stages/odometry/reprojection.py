"""Whether a drive's poses explain how its frames change."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial import cKDTree

from graphkit.geometry import BODY_TO_CAMERA
from graphkit.stages.odometry.drive import Drive
from graphkit.stages.odometry.poses import change_frame

_LEAST_METRES = 1.0  # between two frames, for the readings of their poses to differ clearly
_MOST_FRAMES_APART = 5
_ABOVE_GROUND = -1.2  # the ground's rings move with the sensor, so they always seem to stand still
_MOST_POINTS = 20_000
_PICTURE_SIZE = (96, 320)
_CAMERA_HEIGHT = 1.65


@dataclass(frozen=True)
class Fit:
    """The mismatch between frames: in metres for scans, in grey levels for the road in pictures."""

    as_given: float
    inverted: float  # reading each pose as world to camera
    standing: float  # assuming no motion


def fit_poses(drive: Drive, pairs: int) -> Fit | None:
    """The median over a few pairs of frames. None if the drive gives nothing to judge by."""
    compare = _road_mismatch if drive.options.is_camera else _scan_mismatch
    mismatches = []
    for first, second in _moving_pairs(drive.poses, pairs):
        one, other = drive.poses[first], drive.poses[second]
        readings = np.array([np.linalg.inv(one) @ other, one @ np.linalg.inv(other), np.eye(4)])
        if found := compare(drive, first, second, readings):
            mismatches.append(found)
    return Fit(*np.median(mismatches, axis=0).tolist()) if mismatches else None


def _moving_pairs(poses: np.ndarray, count: int) -> list[tuple[int, int]]:
    pairs = []
    for first in np.unique(np.linspace(0, len(poses) - 2, count, endpoint=False).astype(int)):
        following = poses[first : first + _MOST_FRAMES_APART + 1, :3, 3]
        far = np.flatnonzero(np.linalg.norm(following - following[0], axis=1) > _LEAST_METRES)
        if len(far):
            pairs.append((int(first), int(first + far[0])))
    return pairs


def _scan_mismatch(drive: Drive, first: int, second: int, steps: np.ndarray) -> list[float]:
    """For each step, how far the second scan's points land from the first's, capped at 1 m."""
    reference, moved = _upright_points(drive.scan(first)), _upright_points(drive.scan(second))
    if min(len(reference), len(moved)) < 50:
        return []
    tree, moved = cKDTree(reference), moved[:: 1 + len(moved) // 2000]
    landed = (moved @ step[:3, :3].T + step[:3, 3] for step in steps)
    return [tree.query(points, distance_upper_bound=1)[0].clip(max=1).mean() for points in landed]


def _upright_points(scan: np.ndarray) -> np.ndarray:
    reach = np.hypot(scan[:, 0], scan[:, 1])
    points = scan[(scan[:, 2] > _ABOVE_GROUND) & (reach > 2.5) & (reach < 30), :3]
    return points[:: 1 + len(points) // _MOST_POINTS]


def _road_mismatch(drive: Drive, first: int, second: int, steps: np.ndarray) -> list[float]:
    """For each step, how a patch of level road ahead differs between the two pictures."""
    camera = drive.intrinsics(_PICTURE_SIZE)
    if camera is None:
        return []
    right, ahead = (grid.ravel() for grid in np.mgrid[-3:3:60j, 8:16:40j])
    road = np.stack([right, np.full_like(right, _CAMERA_HEIGHT), ahead, np.ones_like(right)])

    def sample(grey: np.ndarray, points: np.ndarray) -> np.ndarray:
        x, y, depth = camera @ points[:3]
        depth = np.where(depth > 1, depth, np.nan)
        return map_coordinates(grey, np.nan_to_num([y, x] / depth, nan=-1), order=1, cval=np.nan)

    earlier, later = (drive.picture(n, _PICTURE_SIZE).mean(axis=2) for n in (first, second))
    seen = sample(later, road)
    errors = np.abs([sample(earlier, s @ road) - seen for s in change_frame(steps, BODY_TO_CAMERA)])
    # A wrong reading may lose the road altogether, which is no better than a plain mismatch.
    worst = np.abs(seen - np.roll(seen, len(seen) // 2))
    errors = np.where(np.isnan(errors), worst, errors)[:, np.isfinite(worst)]
    return errors.mean(axis=1).tolist() if errors.shape[1] > 100 else []
