"""Which frames a keyframe is compared with."""

import numpy as np

from graphkit.stages.deepv2d.video.tracking.trajectory import Course

_REACH = 150  # frames to either side
#: The sideways steps that are wanted, and the least that will do, as shares of the median depth.
_WANTED, _LEAST = (0.1, 0.05, 0.15, 0.075), 0.012
#: The middle of the keyframe's view must stay this near the middle, as a share of the half-width.
_OFF_CENTRE = 0.9
_MAX_TURN = np.radians(30)
_FORWARD_WORTH = 0.4  # a step forward moves pixels this much, compared with one sideways


def choose_neighbours(course: Course, keyframe: int, reach: np.ndarray, count: int) -> list[int]:
    """`count` frames, from alternating sides and repeated if need be. None without parallax.

    `reach` is half the view's width and height at a depth of 1.
    """
    seen = course.keyframes[keyframe]
    if seen is None or course.lost[keyframe]:
        return []
    frames = np.arange(max(keyframe - _REACH, 0), min(keyframe + _REACH + 1, len(course.poses)))
    relative = course.poses[frames] @ np.linalg.inv(course.poses[keyframe])
    steps = np.linalg.norm(relative[:, :3, 3] * [1, 1, _FORWARD_WORTH], axis=1) / seen.median
    middle = relative[:, :3, 2] + relative[:, :3, 3] / seen.median
    off_centre = np.abs(middle[:, :2] / reach).max(1) / np.maximum(middle[:, 2], 1e-6)
    usable = (course.leg[frames] == course.leg[keyframe]) & ~course.lost[frames] & (steps > _LEAST)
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
