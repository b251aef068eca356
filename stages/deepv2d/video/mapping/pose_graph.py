"""Joining pieces of a path by their links, and spreading the drift that loops reveal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.video.mapping.links import Link

#: How far odometry may be off between two keyframes: an angle in radians, and a distance as a share
#: of the view's depth. Each is a constant, plus a share of what lies between the two.
_TURN_SLACK, _TURN_DRIFT = np.radians(6), 0.02
_STEP_SLACK, _STEP_DRIFT = 0.15, 0.25
#: One link alone joins two pieces only if it found this share of the features in view.
_SURE_SHARE = 0.4
#: The misfits at which a link has half its weight: radians, log scale, and a share of the depth.
_TURN_TOLERANCE, _SCALE_TOLERANCE, _STEP_TOLERANCE = 0.05, 0.2, 0.1


class Placement(NamedTuple):
    """K keyframes' cameras, and how they have been regrouped and rescaled."""

    cameras: np.ndarray  # [K, 4, 4] camera to world
    scales: np.ndarray  # [K]: what the odometry's lengths around each were multiplied by
    group: np.ndarray  # [K]: keyframes with the same number are in one world


def close_loops(
    poses: np.ndarray, piece: np.ndarray, depths: np.ndarray, links: Sequence[Link]
) -> tuple[Placement, list[Link]]:
    """Move the keyframes so that they agree with `links`. Also return the links that were used.

    `poses` [K, 4, 4] are world to camera, and hold only within each run of equal `piece` [K].
    `depths` [K] are the views' median depths. A link that odometry cannot have missed by so much is
    dropped, as it probably matched a repeated pattern.
    """
    placement = Placement(np.linalg.inv(poses), np.ones(len(poses)), piece)
    travel = _travel(placement.cameras, piece, depths)
    inner = [link for link in links if piece[link.first] == piece[link.second]]
    used = [
        link
        for link in inner
        if _fits(link, placement, depths, travel[link.second] - travel[link.first])
    ]
    across = [link for link in links if piece[link.first] != piece[link.second]]
    placement = _relaxed(placement, piece, depths, used)
    while across:
        placement, agreeing, across = _join_best(placement, depths, travel, across)
        used += agreeing
    return _relaxed(placement, piece, depths, used), used


def _travel(cameras: np.ndarray, piece: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Return the angle and the distance, in view depths, covered up to each keyframe [K, 2]."""
    steps = np.linalg.inv(cameras[:-1]) @ cameras[1:]
    turns = Rotation.from_matrix(steps[:, :3, :3]).magnitude() if len(steps) else np.zeros(0)
    lengths = np.linalg.norm(steps[:, :3, 3], axis=1) / depths[:-1]
    each = np.column_stack([turns, lengths]) * (piece[1:] == piece[:-1])[:, None]
    return np.vstack([np.zeros(2), each.cumsum(0)])


def _implied(link: Link, placement: Placement) -> np.ndarray:
    """Return the camera-to-world pose [4, 4] that `link` gives to its second keyframe."""
    motion = rigid(link.motion[:3, :3], link.motion[:3, 3] * placement.scales[link.first])
    return placement.cameras[link.first] @ np.linalg.inv(motion)


def _fits(link: Link, placement: Placement, depths: np.ndarray, travel: np.ndarray) -> bool:
    """Return whether drift over `travel` (an angle and a distance) can explain a link's misfit."""
    miss = np.linalg.inv(placement.cameras[link.second]) @ _implied(link, placement)
    angle = Rotation.from_matrix(miss[:3, :3]).magnitude()
    distance = np.linalg.norm(miss[:3, 3]) / (depths * placement.scales)[link.second]
    return bool(
        angle < _TURN_SLACK + _TURN_DRIFT * travel.sum()
        and distance < _STEP_SLACK + _STEP_DRIFT * travel[1]
    )


def _joined(placement: Placement, link: Link) -> Placement:
    """Move the whole group of the link's second keyframe into the world of its first."""
    cameras, scales, group = placement
    moved = group == group[link.second]
    factor = link.scale * scales[link.first] / scales[link.second]
    own = np.linalg.inv(cameras[link.second]) @ cameras
    own = _implied(link, placement) @ rigid(own[:, :3, :3], factor * own[:, :3, 3])
    return Placement(
        np.where(moved[:, None, None], own, cameras),
        np.where(moved, factor * scales, scales),
        np.where(moved, group[link.first], group),
    )


def _join_best(
    placement: Placement, depths: np.ndarray, travel: np.ndarray, links: Sequence[Link]
) -> tuple[Placement, list[Link], list[Link]]:
    """Join the two groups between which the most `links` run, if those agree on how.

    Returns the new placement, the links that agree with it, and those between other groups.
    """
    pairs = [frozenset(placement.group[[link.first, link.second]]) for link in links]
    pair = max(pairs, key=pairs.count)
    between = [link for link, own in zip(links, pairs, strict=True) if own == pair]
    others = [link for link, own in zip(links, pairs, strict=True) if own != pair]

    def agreeing(link: Link) -> list[Link]:
        joined, ends = _joined(placement, link), travel[[link.first, link.second]]
        apart = (np.abs(travel[[other.first, other.second]] - ends).sum(0) for other in between)
        return [o for o, far in zip(between, apart, strict=True) if _fits(o, joined, depths, far)]

    strongest = sorted(between, key=lambda link: -len(link.ids))[:10]
    best = max(strongest, key=lambda link: sum(len(other.ids) for other in agreeing(link)))
    support = agreeing(best)
    is_sure = len(support) > 1 or best.found_share > _SURE_SHARE
    if not is_sure or len(support) <= len(between) / 2:
        return placement, [], others
    return _joined(placement, best), support, others


def _relaxed(
    placement: Placement, piece: np.ndarray, depths: np.ndarray, links: Sequence[Link]
) -> Placement:
    """Spread the links' misfits over the steps between keyframes.

    Rotations, scales and positions are solved one after the other, each as a linear problem.
    """
    if not links:
        return placement
    cameras, scales, group = placement
    before = np.flatnonzero(piece[1:] == piece[:-1])
    first, second = np.transpose([link[:2] for link in links])
    edges = np.append(before, first), np.append(before + 1, second)
    implied = np.array([_implied(link, placement) for link in links])

    def solved(
        of_links: np.ndarray, tolerances: np.ndarray | float, of_steps: np.ndarray | None = None
    ) -> np.ndarray:
        if of_steps is None:
            of_steps = np.zeros((len(before), of_links.shape[1]))
        wanted = np.vstack([of_steps, of_links])
        return _from_differences(
            edges, wanted, np.broadcast_to(tolerances, len(wanted)), len(before), group
        )

    misses = Rotation.from_matrix(implied[:, :3, :3] @ cameras[second, :3, :3].swapaxes(1, 2))
    turns = Rotation.from_rotvec(solved(misses.as_rotvec(), _TURN_TOLERANCE)).as_matrix()
    ratios = np.array([link.scale for link in links]) * scales[first] / scales[second]
    factors = np.exp(solved(np.log(ratios)[:, None], _SCALE_TOLERANCE))[:, 0]
    places, (start, end) = cameras[:, :3, 3], edges
    steps = np.vstack([places[before + 1], implied[:, :3, 3]]) - places[start]
    changes = factors[start, None] * np.einsum("eij,ej->ei", turns[start], steps)
    changes -= places[end] - places[start]
    tolerances = _STEP_TOLERANCE * (depths * scales * factors)[start]
    shifts = solved(changes[len(before) :], tolerances, changes[: len(before)])
    return Placement(rigid(turns @ cameras[:, :3, :3], places + shifts), scales * factors, group)


def _from_differences(
    edges: tuple[np.ndarray, np.ndarray],
    wanted: np.ndarray,
    tolerances: np.ndarray,
    trusted: int,
    group: np.ndarray,
) -> np.ndarray:
    """Return values [K, D] whose differences along `edges` (from, to) are near `wanted` [E, D].

    Misfits are measured in `tolerances` [E], and all but the first `trusted` edges have a Cauchy
    loss. The first node of each `group` [K] gets zeros.
    """
    count, rows = len(wanted), np.tile(np.arange(len(wanted)), 2)
    signs = np.repeat([-1.0, 1.0], count)
    differences = sparse.csr_array((signs, (rows, np.concatenate(edges))), (count, len(group)))
    anchors = np.zeros(len(group))
    anchors[np.unique(group, return_index=True)[1]] = np.median(tolerances) ** -2
    misfits = np.zeros(count)
    for _ in range(5):
        weighted = differences.T * (1 / (tolerances**2 + np.square(misfits)))
        normal = sparse.csc_array(weighted @ differences + sparse.diags_array(anchors))
        values = spsolve(normal, weighted @ wanted).reshape(len(group), -1)
        misfits[trusted:] = np.linalg.norm(differences @ values - wanted, axis=1)[trusted:]
    return values
