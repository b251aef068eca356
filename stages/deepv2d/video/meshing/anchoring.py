"""Correcting a keyframe's depth by the tracked points, which were seen from further apart.

The network compares frames that are close together, so a small error in their rotation shifts a
whole map, and its far parts most. Maps that are shifted differently fuse into several layers.
Where the poses are right, the correction only adds the noise of the points, so it has to prove
itself: it is kept if it makes the keyframes agree better with each other.
"""

from collections.abc import Sequence

import numpy as np

from graphkit.data import spread
from graphkit.stages.deepv2d.video.cloud import project, world_points
from graphkit.stages.deepv2d.video.depth.maps import View
from graphkit.stages.deepv2d.video.meshing.mesh import group_means
from graphkit.stages.deepv2d.video.sparse_points import SparsePoints
from graphkit.stages.deepv2d.video.tracking.spool import Spool

#: A point counts fully if its rays deviate from their mean by this many radians.
_FULL_SPREAD = np.radians(4)
#: The error of inverse depth, in medians of the view, at which a point's weight is halved.
_TOLERANCE = 0.03
#: The weight, in points, of leaving the map as it is.
_PRIOR = 0.05
_ROUNDS = 10
_LARGEST_FACTOR = 1.5
#: Agreement is measured between keyframes this far apart, since adjacent ones share their errors.
_GAPS = (3, 6)
_MOST_PAIRS = 50  # for each gap
_SAME_DEPTH = 0.02
_LEAST_GAIN = 1.1


def anchored_if_better(
    views: Spool[View], keyframes: Sequence[int], points: SparsePoints, poses: np.ndarray
) -> Spool[View]:
    """Return the `views` of `keyframes` fitted to `points`, or as they are if that does not help.

    `poses` [F, 4, 4] are world to camera, for all frames of the video.
    """
    weights = _point_weights(points, poses)
    fitted: Spool[View] = Spool()
    for number, keyframe in enumerate(keyframes):
        seen = points.point[points.frame == keyframe]
        fitted.append(anchored(views[number], points.world[seen], weights[seen]))
    return fitted if _agreeing_pixels(fitted) > _LEAST_GAIN * _agreeing_pixels(views) else views


def _agreeing_pixels(views: Spool[View]) -> int:
    """Count, in a sample of pairs of `views`, the points of one that lie on the other's surface."""
    count = 0
    for gap in _GAPS:
        for number in spread(max(len(views) - gap, 0), _MOST_PAIRS):
            other = views[number + gap]
            _, pixels, depth = project(other, world_points(views[number], stride=4))
            count += int(np.sum(np.abs(other.depth[pixels] - depth) < _SAME_DEPTH * depth))
    return count


def _point_weights(points: SparsePoints, poses: np.ndarray) -> np.ndarray:
    """Return how well each point's depth is determined [P], from 0 to 1."""
    rays = points.world[points.point] - np.linalg.inv(poses)[points.frame, :3, 3]
    mean = group_means(points.point, rays / np.linalg.norm(rays, axis=1, keepdims=True))
    deviation = np.sqrt(np.maximum(1 - np.sum(mean**2, 1), 0))
    return np.minimum(deviation / _FULL_SPREAD, 1) ** 4


def anchored(view: View, points: np.ndarray, weights: np.ndarray) -> View:
    """Return `view` with its depth fitted to the `points` [P, 3] that it sees, of `weights` [P].

    The correction of inverse depth is linear in the inverse depth, the row and the column. That is
    what errors in the baseline's length and in the rotation cause, to first order.
    """
    visible, (row, column), depth = project(view, points)
    known = view.depth > 0
    usable = known[row, column]
    if not usable.any():
        return view
    at, weights = (row[usable], column[usable]), weights[visible][usable]
    median = np.median(view.depth[known])
    inverse = median / np.where(known, view.depth, median)
    rows, columns = np.indices(inverse.shape) / np.reshape(inverse.shape, (2, 1, 1)) - 0.5
    terms = np.dstack([inverse, np.ones_like(inverse), rows, columns])
    errors = median / depth[usable] - inverse[at]
    corrected = inverse + terms @ _robust_fit(terms[at], errors, weights)
    factor = (corrected / inverse).clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
    return view._replace(depth=(view.depth / factor).astype(np.float32))


def _robust_fit(terms: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the factors [C] of `terms` [P, C] that explain `errors` [P], under a Cauchy loss."""
    current = weights
    for _ in range(_ROUNDS):
        weighted = terms.T * current
        normal = weighted @ terms + _PRIOR * np.eye(terms.shape[1])
        factors = np.linalg.solve(normal, weighted @ errors)
        current = weights / (1 + ((errors - terms @ factors) / _TOLERANCE) ** 2)
    return factors
