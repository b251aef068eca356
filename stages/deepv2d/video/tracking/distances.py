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
    def of(cls, bundle: Bundle, reliable: np.ndarray | None = None) -> Self | None:
        """Measure a solved bundle whose frame 0 hosts all points. None if too few are reliable.

        `reliable` is the bundle's `reliable_points`, if the caller has them already.
        """
        reliable = reliable_points(bundle) if reliable is None else reliable
        if reliable.sum() < _FEWEST_POINTS:
            return None
        depths = 1 / bundle.inverse_depth[reliable]
        return cls(near_depth(depths), float(np.median(depths)))


def reliable_points(bundle: Bundle) -> np.ndarray:
    """Return whether each point [P] of a solved bundle has a depth that is confirmed."""
    counts = np.bincount(bundle.observations.point, None, len(bundle.host)).clip(1, 2)
    return (bundle.inlier_counts() >= counts) & (bundle.depth_sensitivity() > _LEAST_SHIFT)


def arbitrary_scale_warning(source: object, unit: float) -> str:
    """Return the warning that the scale for `source` is assumed. `unit` is `model.unit`."""
    return (
        f"The scale for {source} is arbitrary, because pictures alone give none: the first view "
        f"is taken to be {ASSUMED_DEPTH * unit:g} units deep."
    )
