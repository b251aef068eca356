"""How far away things are, as far as tracked points tell."""

from typing import NamedTuple, Self

import numpy as np

from graphkit.stages.deepv2d.data.clips import near_depth
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle

#: Pictures alone give no scale. Lengths are chosen so that the first view has this median depth.
ASSUMED_DEPTH = 2.0
_FEWEST_POINTS = 12
#: A point's depth counts if doubling it would move its sightings by this many pixels.
_LEAST_SHIFT = 1.0


class Distances(NamedTuple):
    near: float
    median: float

    @classmethod
    def of(cls, star: Bundle) -> Self | None:
        """From the points of a solved bundle that its first frame hosts. None if few are sure."""
        shifts = star.shifts()
        counts = np.minimum(np.bincount(star.seen.point, None, len(star.host)), 2)
        sure = (star.support() >= np.maximum(counts, 1)) & (shifts > _LEAST_SHIFT)
        if sure.sum() < _FEWEST_POINTS:
            return None
        depths = 1 / star.inverse_depth[sure]
        return cls(near_depth(depths), float(np.median(depths)))


def arbitrary_scale(source: object, unit: float) -> str:
    return (
        f"The scale for {source} is arbitrary, because pictures alone give none: the first view "
        f"is taken to be {ASSUMED_DEPTH * unit:g} m deep."
    )
