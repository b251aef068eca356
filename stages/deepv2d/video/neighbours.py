"""Which frames a keyframe is compared with."""

import numpy as np

from graphkit.stages.deepv2d.video.mapping.trajectory import Trajectory

_REACH = 150  # frames to either side
#: The preferred baselines, and the shortest usable one, as shares of the median depth.
_WANTED, _LEAST = (0.1, 0.05, 0.15, 0.075), 0.012
#: The middle of the keyframe's view must stay this near the middle, as a share of the half-width.
_OFF_CENTRE = 0.9
_MAX_TURN = np.radians(30)
_FORWARD_WORTH = 0.4  # a step forward moves pixels this much, compared with one sideways


def choose_neighbours(
    trajectory: Trajectory, keyframe: int, reach: np.ndarray, count: int
) -> list[int]:
    """Return `count` frames to compare `keyframe` with, or [] if none has enough parallax.

    They come from alternating sides, and repeat if there are too few. `reach` is half the view's
    width and height at a depth of 1.
    """
    distances = trajectory.keyframes[keyframe]
    if distances is None or trajectory.lost[keyframe]:
        return []
    frames = np.arange(max(keyframe - _REACH, 0), min(keyframe + _REACH + 1, len(trajectory.poses)))
    relative = trajectory.poses[frames] @ np.linalg.inv(trajectory.poses[keyframe])
    steps = np.linalg.norm(relative[:, :3, 3] * [1, 1, _FORWARD_WORTH], axis=1) / distances.median
    middle = relative[:, :3, 2] + relative[:, :3, 3] / distances.median
    off_centre = np.abs(middle[:, :2] / reach).max(1) / np.maximum(middle[:, 2], 1e-6)
    usable = (
        (trajectory.shot[frames] == trajectory.shot[keyframe])
        & trajectory.moves[frames]
        & ~trajectory.lost[frames]
        & (steps > _LEAST)
    )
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
