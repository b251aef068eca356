"""Telling whether a camera moved or only rotated. Only motion beyond a rotation reveals depth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import homogeneous
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Observations, adjust

_FEWEST_FEATURES = 20
#: Parallax must exceed this many pixels, plus this share of the features' whole motion, to allow
#: for a rolling shutter and lens distortion.
_NOISE, _DISTORTION = 1.5, 0.03
_CLEARLY = 3.0


class RotationFit(NamedTuple):
    """The pure rotation that best explains a frame's observations of the host's points."""

    pose: np.ndarray  # [4, 4] from the host
    travel: float  # pixels that the features have moved
    unexplained: float  # pixels of that motion that the rotation does not explain
    #: Pixels that a mere shift, roll and zoom of the picture does not explain.
    unexplained_by_shift: float = np.inf

    @property
    def has_parallax(self) -> bool:
        """Whether more motion is left unexplained than noise and lens distortion account for."""
        # A camera that slides along a wall, or flies over flat land, shifts its picture evenly.
        slides = self.unexplained > _NOISE + _CLEARLY * self.unexplained_by_shift
        return slides or self.unexplained > _NOISE + _DISTORTION * self.travel


def fit_rotation(bundle: Bundle, frame: int) -> RotationFit:
    """Fit a pure rotation from frame 0, which must host all the bundle's points, to `frame`.

    With too few observations, the result is the identity, without parallax.
    """
    mine = bundle.observations.frame == frame
    if mine.sum() < _FEWEST_FEATURES:
        return RotationFit(np.eye(4), 0.0, 0.0)
    observations = Observations(
        np.ones(mine.sum(), int), bundle.observations.point[mine], bundle.observations.pixels[mine]
    )
    there = replace(bundle, pixels=observations.pixels).rays()
    rotation = Rotation.align_vectors(there, bundle.rays()[observations.point])[0].as_matrix()
    pair = replace(
        bundle, poses=homogeneous(np.array([np.eye(3), rotation])), observations=observations
    )
    pair = adjust(pair, np.array([1]), depths=False, translation=False, rounds=4, tolerance=4)
    moves = observations.pixels - bundle.pixels[observations.point]
    # As complex numbers, a shift, a roll and a zoom together are a straight line.
    start, moved = (each @ [1, 1j] for each in (bundle.pixels[observations.point], moves))
    line = np.polyfit(start, moved, 1)
    misses = pair.errors(), np.abs(np.polyval(line, start) - moved)
    return RotationFit(
        pair.poses[1], float(np.median(np.abs(moved))), *np.percentile(misses, 70, axis=1).tolist()
    )
