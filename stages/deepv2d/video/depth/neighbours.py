"""Which frames a keyframe is compared with."""

import numpy as np

from graphkit.stages.deepv2d.video.mapping.trajectory import Trajectory
from graphkit.stages.deepv2d.video.tracking.distances import Distances

_REACH = 150  # frames to either side
#: The preferred baselines, and the shortest usable one, as shares of the near depth.
_WANTED, _LEAST = (0.12, 0.06, 0.18, 0.09), 0.015
#: The middle of the keyframe's view must stay this near the middle, as a share of the half-width.
_OFF_CENTRE = 0.9
_MAX_TURN = np.radians(30)
#: Straight ahead, judged by this many frames to either side, the near depth is less by this share.
_AROUND, _NEARER_AHEAD = 3, 0.6
_FORWARD_WORTH = 0.4  # a step forward moves pixels this much, compared with one sideways


def view_distances(trajectory: Trajectory, keyframe: int) -> Distances:
    """Return the near and the median depth of a keyframe that has parallax.

    They come from its tracked points. But when the camera moves along its axis, the nearest things,
    such as the road, grow too quickly to be tracked. The near depth is then taken to be less.
    """
    distances = trajectory.keyframes[keyframe]
    assert distances is not None
    frames = _frames_around(trajectory, keyframe, _AROUND)
    relative = trajectory.poses[frames] @ np.linalg.inv(trajectory.poses[keyframe])
    squares = np.square(relative[:, :3, 3]).sum(0)
    forward = squares[2] / max(squares.sum(), 1e-30)
    return distances._replace(near=distances.near * (1 - _NEARER_AHEAD * forward**2))


def choose_neighbours(
    trajectory: Trajectory, keyframe: int, reach: np.ndarray, count: int
) -> list[int]:
    """Return `count` frames to compare `keyframe` with, or [] if none has enough parallax.

    They come from alternating sides, and repeat if there are too few. `reach` is half the view's
    width and height at a depth of 1.
    """
    if trajectory.keyframes[keyframe] is None or trajectory.lost[keyframe]:
        return []
    distances = view_distances(trajectory, keyframe)
    frames = _frames_around(trajectory, keyframe, _REACH)
    relative = trajectory.poses[frames] @ np.linalg.inv(trajectory.poses[keyframe])
    steps = np.linalg.norm(relative[:, :3, 3] * [1, 1, _FORWARD_WORTH], axis=1) / distances.near
    middle = relative[:, :3, 2] + relative[:, :3, 3] / distances.median
    off_centre = np.abs(middle[:, :2] / reach).max(1) / np.maximum(middle[:, 2], 1e-6)
    usable = trajectory.moves[frames] & (steps > _LEAST)
    usable &= (off_centre < _OFF_CENTRE) & (np.abs(np.log(middle[:, 2].clip(1e-6))) < 0.5)
    usable &= np.trace(relative[:, :3, :3], axis1=1, axis2=2) > 1 + 2 * np.cos(_MAX_TURN)
    # Poses drift, and the scene may change, so frames that are near in time are preferred.
    drawbacks = off_centre + np.abs(frames - keyframe) / _REACH
    chosen: list[int] = []
    for number in range(min(count, usable.sum())):
        misfit = np.abs(np.log(np.maximum(steps, _LEAST) / _WANTED[number // 2 % len(_WANTED)]))
        wrong_side = (frames > keyframe) == number % 2
        best = np.where(usable, misfit + drawbacks + wrong_side, np.inf).argmin()
        chosen.append(int(frames[best]))
        usable[best] = False
    return np.resize(chosen, count).tolist() if chosen else []


def _frames_around(trajectory: Trajectory, keyframe: int, reach: int) -> np.ndarray:
    """Return the placed frames of a keyframe's shot that are at most `reach` frames from it."""
    frames = np.arange(max(keyframe - reach, 0), min(keyframe + reach + 1, len(trajectory.lost)))
    return frames[(trajectory.shot[frames] == trajectory.shot[keyframe]) & ~trajectory.lost[frames]]
