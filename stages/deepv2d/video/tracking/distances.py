"""A view's near and median depth, estimated from its tracked points."""

from typing import NamedTuple, Self

import numpy as np

from graphkit.stages.deepv2d.data.clips import near_depth
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle

#: Images alone give no scale. Lengths are chosen so that the first view has this median depth.
ASSUMED_DEPTH = 2.0
_FEWEST_POINTS = 12
#: A point's depth counts if doubling it would move its observations by this many pixels.
_LEAST_SHIFT = 1.0


class Distances(NamedTuple):
    """The near depth (5th percentile) and the median depth of a view, in the poses' unit."""

    near: float
    median: float

    @classmethod
    def of(cls, bundle: Bundle) -> Self | None:
        """Measure a solved bundle whose frame 0 hosts all points. None if too few are reliable."""
        shifts = bundle.depth_sensitivity()
        counts = np.minimum(np.bincount(bundle.observations.point, None, len(bundle.host)), 2)
        reliable = (bundle.inlier_counts() >= np.maximum(counts, 1)) & (shifts > _LEAST_SHIFT)
        if reliable.sum() < _FEWEST_POINTS:
            return None
        depths = 1 / bundle.inverse_depth[reliable]
        return cls(near_depth(depths), float(np.median(depths)))


def arbitrary_scale_warning(source: object, unit: float) -> str:
    """Return the warning that the scale for `source` is assumed. `unit` is `model.unit`."""
    return (
        f"The scale for {source} is arbitrary, because pictures alone give none: the first view "
        f"is taken to be {ASSUMED_DEPTH * unit:g} m deep."
    )
