"""Whether a camera moved or only turned. Only the part that no turn explains tells depth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import homogeneous
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Sightings, adjust

_FEWEST_FEATURES = 20
#: Parallax must exceed this many pixels, plus this share of the whole motion, which a rolling
#: shutter and the lens's distortion bend by as much.
_NOISE, _DISTORTION = 1.5, 0.05


class Turn(NamedTuple):
    """The rotation that best explains a frame's sightings of the host's points."""

    pose: np.ndarray  # [4, 4] from the host
    travel: float  # pixels that the features have moved
    unexplained: float  # pixels of that which are left

    @property
    def has_parallax(self) -> bool:
        return self.unexplained > _NOISE + _DISTORTION * self.travel


def turn_to(star: Bundle, frame: int) -> Turn:
    """`star` has all its points hosted in frame 0."""
    mine = star.seen.frame == frame
    if mine.sum() < _FEWEST_FEATURES:
        return Turn(np.eye(4), 0.0, 0.0)
    seen = Sightings(np.ones(mine.sum(), int), star.seen.point[mine], star.seen.pixels[mine])
    there = replace(star, pixels=seen.pixels).rays()
    rotation = Rotation.align_vectors(there, star.rays()[seen.point])[0].as_matrix()
    pair = replace(star, poses=homogeneous(np.array([np.eye(3), rotation])), seen=seen)
    pair = adjust(pair, np.array([1]), depths=False, translation=False, rounds=4, tolerance=4)
    travel = np.median(np.linalg.norm(seen.pixels - star.pixels[seen.point], axis=1))
    return Turn(pair.poses[1], float(travel), float(np.percentile(pair.errors(), 70)))
