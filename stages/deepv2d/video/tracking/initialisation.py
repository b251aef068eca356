"""Solving a bundle with no guess of its poses or depths."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, adjust
from graphkit.stages.deepv2d.video.tracking.features import CORNER

#: Planes to start from, as the change of inverse depth along x and y.
_TILTS = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0))
#: The longest step between two frames, as a share of the depth.
_BASELINES = np.geomspace(0.005, 1.3, 9)
_FEWEST_CORNERS = 15
MIRROR_POINTS, SAME_ROTATION = 300, np.radians(5)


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
    best = min([*tried, *_from_two_views(bundle)], key=Bundle.cost)
    best = min(best, _settled(_mirrored(best)), key=Bundle.cost)
    for _ in range(2):
        best = _normalised(adjust(best, np.arange(1, len(best.poses)), rounds=20))
    return best


def mirror_margin(bundle: Bundle) -> float:
    """Return how many times worse the mirror image of a solved `bundle` fits than the bundle does.

    It is infinite if refining that image leads to much the same rotations as the bundle has.
    """
    if not len(bundle.observations.point):
        return np.inf
    bundle = _settled(bundle.thinned(MIRROR_POINTS))
    rival = _settled(_mirrored(bundle))
    if turn_difference(bundle, rival) < SAME_ROTATION:
        return np.inf
    return rival.cost() / max(bundle.cost(), 1e-9)


def turn_difference(first: Bundle, second: Bundle) -> float:
    """Return the largest angle in radians between two solutions' rotations of the same frame."""
    differences = first.poses[:, :3, :3] @ second.poses[:, :3, :3].swapaxes(1, 2)
    return float(Rotation.from_matrix(differences).magnitude().max())


def _mirrored(bundle: Bundle) -> Bundle:
    """Return the scene turned inside out, with the cameras that show it nearly as before.

    Near and far change places, and each turn about the scene is reversed. Only perspective tells
    the two apart, and a long lens shows little of it. Frame 0 stays where it is.
    """
    poses = bundle.poses @ np.linalg.inv(bundle.poses[0])
    world = replace(bundle, poses=poses).world()
    centre = np.median(world, 0)
    # Each camera keeps the centre where it sees it, and is reflected along its line of sight.
    seen = poses[:, :3, :3] @ centre + poses[:, :3, 3]
    sights = seen / np.linalg.norm(seen, axis=1, keepdims=True)
    reflections = np.eye(3) - 2 * sights[:, :, None] * sights[:, None]
    turns = reflections @ poses[:, :3, :3] @ reflections[0]
    middle = 1 / np.maximum(seen[bundle.host, 2], 1e-3 * np.abs(seen[:, 2]).max())
    inverse = (2 * middle - bundle.inverse_depth).clip(0.2 * middle)
    poses = rigid(turns, seen - turns @ centre) @ bundle.poses[0]
    return replace(bundle, poses=poses, inverse_depth=inverse)


def _two_view_motion(bundle: Bundle, frame: int) -> np.ndarray | None:
    """Return the motion [4, 4] from frame 0 to `frame`, of length 1, by their essential matrix.

    Only the corners that frame 0 hosts are used. Returns None if there are too few.
    """
    seen = bundle.observations
    is_corner = np.linalg.norm(bundle.whitening, axis=2).min(1) > CORNER
    used = (seen.frame == frame) & ((bundle.host == 0) & is_corner)[seen.point]
    if used.sum() < _FEWEST_CORNERS:
        return None
    first = bundle.rays()[seen.point[used], :2]
    second = replace(bundle, pixels=seen.pixels[used]).rays()[:, :2]
    limit = 1 / bundle.intrinsics[0]
    essential, agree = cv2.findEssentialMat(first, second, np.eye(3), cv2.USAC_DEFAULT, 0.99, limit)
    if essential is None:
        return None
    _, turn, step, _, _ = cv2.recoverPose(
        essential[:3], first, second, np.eye(3), distanceThresh=1e4, mask=agree
    )
    return rigid(turn, step[:, 0])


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


def _from_two_views(bundle: Bundle) -> list[Bundle]:
    """Solve `bundle` from one pair of frames outwards. Return it in a list, or [] on failure.

    This start suits large motions, such as an orbit, where the rotation alone is a poor guess.
    """
    seen = bundle.observations
    shared = np.bincount(seen.frame[bundle.host[seen.point] == 0], minlength=len(bundle.poses))
    partner = int(np.flatnonzero(shared >= 0.5 * shared.max())[-1])
    if (motion := _two_view_motion(bundle, partner)) is None:
        return []
    poses = np.tile(bundle.poses[0], (len(shared), 1, 1))
    poses[partner] = motion @ poses[0]
    is_placed = np.isin(np.arange(len(poses)), [0, partner])

    def placed(bundle: Bundle) -> Bundle:
        kept = is_placed[seen.frame] & is_placed[bundle.host[seen.point]]
        return replace(bundle, observations=seen).with_observations(kept)

    bundle = triangulate(placed(replace(bundle, poses=poses)))
    for frame in np.flatnonzero(~is_placed):
        is_known, is_placed[frame] = bundle.inlier_counts() > 0, True
        poses = bundle.poses.copy()
        poses[frame] = poses[frame - 1]
        alone = replace(bundle, poses=poses, observations=seen)
        alone = alone.with_observations((seen.frame == frame) & is_known[seen.point])
        alone = adjust(alone, np.array([frame]), depths=False, tolerance=10)
        bundle = adjust(placed(alone), np.zeros(0, int), tolerance=10, rounds=2)
    return [_settled(bundle)]


def _from_depths(bundle: Bundle, inverse_depth: np.ndarray) -> Bundle:
    """Solve `bundle` starting from `inverse_depth` [P]: first the poses, then everything."""
    free = np.arange(1, len(bundle.poses))
    bundle = replace(bundle, inverse_depth=inverse_depth)
    return _settled(adjust(bundle, free, depths=False, tolerance=10, rounds=6))


def _settled(bundle: Bundle) -> Bundle:
    """Refine a rough solution, with a loss that is lenient at first."""
    free = np.arange(1, len(bundle.poses))
    bundle = adjust(bundle, free, tolerance=3, rounds=8)
    return _normalised(adjust(bundle, free, rounds=8))


def _normalised(bundle: Bundle) -> Bundle:
    """Return `bundle` scaled so that its median inverse depth is 1."""
    return bundle.scaled(float(np.median(bundle.inverse_depth)))
