"""The poses of a shot's keyframes, refined together in a window that moves along it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from graphkit import progress
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, adjust
from graphkit.stages.deepv2d.video.tracking.initialisation import solve_afresh
from graphkit.stages.deepv2d.video.tracking.parallax import turn_to
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks

#: Keyframes that a window refines, and earlier ones that hold it in place.
_FREE, _FIXED = 8, 6
#: Features last long enough to be compared this many keyframes apart.
REACHES = (1, 2, 4, 8)
#: For this many keyframes beside those with parallax, known points still tell a step from a turn.
_MARGIN = 8
_START_TRAVEL = 150  # pixels


class Leg(NamedTuple):
    """Successive keyframes, and their poses [K, 4, 4] from the first. The scale is the leg's own.

    A leg that `moves` has parallax. In any other, the camera is taken to only turn.
    """

    frames: Sequence[int]
    poses: np.ndarray
    moves: bool


def legs(tracks: Tracks, keyframes: Sequence[int], intrinsics: np.ndarray) -> Iterator[Leg]:
    """Each leg starts at the keyframe with which the one before ends."""
    steps = np.zeros(len(keyframes) - 1, bool)
    for place, frame in enumerate(progress(keyframes[:-1], "Measuring parallax")):
        reaches = [reach for reach in REACHES if place + reach < len(keyframes)]
        star = tracks.star(frame, [keyframes[place + reach] for reach in reaches], intrinsics)
        shown = (r for other, r in enumerate(reaches, 1) if turn_to(star, other).has_parallax)
        steps[place : place + next(shown, 0)] = True
    moves = ndimage.binary_dilation(steps, iterations=_MARGIN)
    edges = [0, *(np.flatnonzero(np.diff(moves)) + 1), len(moves)]
    for start, end in pairwise(edges):
        frames = keyframes[start : end + 1]
        if moves[start]:
            poses = _with_motion(tracks, frames, int(steps[start:].argmax()), intrinsics)
        else:
            poses = np.array([pose for pose, _ in _turns(tracks, frames, intrinsics)])
        yield Leg(frames, poses @ np.linalg.inv(poses[0]), bool(moves[start]))


def first_window(tracks: Tracks, frames: Sequence[int], intrinsics: np.ndarray) -> Bundle:
    """The first few of some keyframes, with the poses of a camera that only turns."""
    poses = []
    for pose, travel in _turns(tracks, frames[: _FREE + 1], intrinsics):
        poses.append(pose)
        if travel > _START_TRAVEL and len(poses) > 3:
            break
    return replace(tracks.chain(frames[: len(poses)], intrinsics)[0], poses=np.array(poses))


def _turns(
    tracks: Tracks, frames: Sequence[int], intrinsics: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Each frame's pose by rotation alone, and how many pixels the features have moved so far."""
    pose, travel = np.eye(4), 0.0
    yield pose, travel
    for before, after in pairwise(frames):
        turn = turn_to(tracks.star(before, [after], intrinsics), 1)
        pose, travel = turn.pose @ pose, travel + turn.travel
        yield pose, travel


def _with_motion(
    tracks: Tracks, frames: Sequence[int], start: int, intrinsics: np.ndarray
) -> np.ndarray:
    """Solve the keyframes from `start`, where there is parallax, and spread both ways."""
    solved = solve_afresh(first_window(tracks, frames[start:], intrinsics))
    first = list(frames[start : start + len(solved.poses)])
    poses = dict(zip(first, solved.poses, strict=True))
    points = _Points.of(solved, tracks.chain(first, intrinsics)[1])
    for window, rest in (
        (first, frames[start + len(first) :]),
        (first[::-1], frames[:start][::-1]),
    ):
        known = points
        for frame in progress(rest, "Solving poses"):
            window = [*window[1 - _FREE - _FIXED :], frame]
            bundle, ids = tracks.chain(window, intrinsics)
            step = turn_to(tracks.star(window[-2], [frame], intrinsics), 1).pose
            poses[frame] = step @ poses[window[-2]]
            bundle = known.placed_in(
                replace(bundle, poses=np.array([poses[f] for f in window])), ids
            )
            bundle = _refine(bundle, np.isin(ids, known.ids))
            poses |= zip(window, bundle.poses, strict=True)
            known = _Points.of(bundle, ids)
    return np.array([poses[frame] for frame in frames])


def _refine(bundle: Bundle, is_known: np.ndarray) -> Bundle:
    """Place the last frame by the known points, then the new points, then all of the window."""
    count, seen = len(bundle.poses), bundle.seen
    last = (seen.frame == count - 1) & is_known[seen.point]
    alone = adjust(bundle.with_sightings(last), np.array([count - 1]), depths=False, tolerance=4)
    bundle = adjust(replace(alone, seen=seen), np.zeros(0, int), tolerance=4, rounds=2)
    return adjust(bundle, np.arange(max(count - _FREE, 2), count), rounds=4)


class _Points(NamedTuple):
    """Points that more than one frame agrees on."""

    ids: np.ndarray  # [P], rising
    world: np.ndarray  # [P, 3]
    usual_inverse_depth: float

    @classmethod
    def of(cls, bundle: Bundle, ids: np.ndarray) -> "_Points":
        kept = bundle.support() > 0
        poses, own = bundle.poses[bundle.host], bundle.rays() / bundle.inverse_depth[:, None]
        world = np.einsum("pji,pj->pi", poses[:, :3, :3], own - poses[:, :3, 3])
        recent = kept & (bundle.host >= len(bundle.poses) - 4)
        usual = np.median(bundle.inverse_depth[recent if recent.any() else slice(None)])
        return cls(ids[kept], world[kept], float(usual))

    def placed_in(self, bundle: Bundle, ids: np.ndarray) -> Bundle:
        """Give a bundle's points these depths, and the usual one where there is none."""
        _, theirs, ours = np.intersect1d(ids, self.ids, return_indices=True)
        axes = bundle.poses[bundle.host[theirs], 2]
        depth = (axes[:, :3] * self.world[ours]).sum(1) + axes[:, 3]
        inverse = np.full(len(ids), self.usual_inverse_depth)
        inverse[theirs[depth > 0]] = 1 / depth[depth > 0]
        return replace(bundle, inverse_depth=inverse)
