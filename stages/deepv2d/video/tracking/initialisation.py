"""Solving a bundle with no guess of its poses or depths."""

from dataclasses import replace

import numpy as np

from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, adjust

#: Planes to start from, as the change of inverse depth along x and y.
_TILTS = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))
#: The longest step between two frames, as a share of the depth.
_BASELINES = np.geomspace(0.005, 1.3, 9)


def solve_from_scratch(bundle: Bundle) -> Bundle:
    """Return `bundle` with its poses and depths solved, without a good guess of either.

    Frame 0 stays where it is, and the median inverse depth becomes 1. Several starts are tried,
    because a scene and its mirror image in depth explain small motions almost equally well, and
    each is a local minimum.
    """
    if not len(bundle.observations.point):
        return bundle
    rays = bundle.rays()[:, :2]
    tried = [_from_depths(bundle, (1 + rays @ tilt).clip(0.2)) for tilt in _TILTS]
    best = min(tried, key=Bundle.cost)
    mirrored = _from_depths(bundle, (2 - best.inverse_depth).clip(0.2))
    best = min(best, mirrored, key=Bundle.cost)
    for _ in range(2):
        best = _normalised(adjust(best, np.arange(1, len(best.poses)), rounds=20))
    return best


def triangulate(bundle: Bundle) -> Bundle:
    """Return `bundle` with its depths solved for its poses, which stay fixed.

    All points start at the one depth that fits best. Without any translation, nothing changes.
    """
    reach = np.linalg.norm(bundle.motions()[:, :3, 3], axis=1).max(initial=0)
    if reach < 1e-9:
        return bundle
    some = bundle.with_observations(slice(None, None, 8))
    planes = [np.full(len(bundle.host), share / reach) for share in _BASELINES]
    best = min(planes, key=lambda plane: replace(some, inverse_depth=plane).errors().mean())
    bundle, none = replace(bundle, inverse_depth=best), np.zeros(0, int)
    return adjust(adjust(bundle, none, tolerance=20, rounds=2), none, rounds=2)


def _from_depths(bundle: Bundle, inverse_depth: np.ndarray) -> Bundle:
    """Solve `bundle` starting from `inverse_depth` [P]: first the poses, then everything."""
    free = np.arange(1, len(bundle.poses))
    bundle = replace(bundle, inverse_depth=inverse_depth)
    bundle = adjust(bundle, free, depths=False, tolerance=10, rounds=6)
    bundle = adjust(bundle, free, tolerance=3, rounds=8)
    return _normalised(adjust(bundle, free, rounds=8))


def _normalised(bundle: Bundle) -> Bundle:
    """Return `bundle` scaled so that its median inverse depth is 1."""
    return bundle.scaled(float(np.median(bundle.inverse_depth)))
