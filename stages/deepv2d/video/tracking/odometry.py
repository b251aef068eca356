"""Visual odometry: the poses of a shot's keyframes, by sliding-window bundle adjustment."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from graphkit import progress
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, adjust
from graphkit.stages.deepv2d.video.tracking.initialisation import mirror_margin, solve_from_scratch
from graphkit.stages.deepv2d.video.tracking.parallax import fit_rotation
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks

#: Keyframes that a window refines, and earlier ones that hold it in place.
_FREE, _FIXED = 8, 6
#: Features last long enough to be compared this many keyframes apart.
REACHES = (1, 2, 4, 8)
#: For this many keyframes beside those with parallax, known points still reveal translation.
_MARGIN = 8
_PLENTY = 120  # corners in a frame
_START_TRAVEL = 150  # pixels
#: Of up to this many first windows, one is taken whose mirror image fits this many times worse.
_STARTS, _CLEAR_MARGIN = 8, 1.8
#: If a new keyframe has a lower share of inliers, the last few are solved afresh from some points.
_GOOD_SHARE, _RESTART_WINDOW, _RESTART_POINTS = 0.8, 4, 250


class Segment(NamedTuple):
    """Successive keyframes, and their poses [K, 4, 4] from the first, at a scale of their own.

    A segment that `moves` has parallax. In any other, the camera is taken to only rotate.
    """

    frames: Sequence[int]
    poses: np.ndarray
    moves: bool


def solve_segments(tracks: LensTracks, keyframes: Sequence[int]) -> Iterator[Segment]:
    """Split a shot's `keyframes` into segments with and without parallax, and yield each solved.

    Each segment starts at the keyframe with which the one before ends.
    """
    steps = np.zeros(len(keyframes) - 1, bool)
    for place, frame in enumerate(progress(keyframes[:-1], "Measuring parallax")):
        reaches = [reach for reach in REACHES if place + reach < len(keyframes)]
        bundle = tracks.host_bundle(frame, [keyframes[place + reach] for reach in reaches])
        shown = (
            r for other, r in enumerate(reaches, 1) if fit_rotation(bundle, other).has_parallax
        )
        steps[place : place + next(shown, 0)] = True
    moves = ndimage.binary_dilation(steps, iterations=_MARGIN)
    # A hand never turns quite on the spot, so the scale is carried through a short turn.
    if moves.any():
        moves = ~ndimage.binary_opening(~moves, np.ones(_MARGIN))
    edges = [0, *(np.flatnonzero(np.diff(moves)) + 1), len(moves)]
    for start, end in pairwise(edges):
        frames = keyframes[start : end + 1]
        if moves[start]:
            poses = _solve_with_parallax(tracks, frames, np.flatnonzero(steps[start:end]))
        else:
            poses = np.array([pose for pose, _ in _rotation_only_poses(tracks, frames)])
        yield Segment(frames, poses @ np.linalg.inv(poses[0]), bool(moves[start]))


def first_window(tracks: LensTracks, frames: Sequence[int]) -> Bundle:
    """Return a bundle of the first few keyframes of `frames`, with rotation-only poses."""
    poses = []
    for pose, travel in _rotation_only_poses(tracks, frames[: _FREE + 1]):
        poses.append(pose)
        if travel > _START_TRAVEL and len(poses) > 3:
            break
    return replace(tracks.window_bundle(frames[: len(poses)])[0], poses=np.array(poses))


def _rotation_only_poses(
    tracks: LensTracks, frames: Sequence[int]
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each frame's rotation from the first, and the features' total motion in pixels.

    The rotation is a pose [4, 4] from the first frame's camera, and the motion is summed from that
    frame on.
    """
    pose, travel = np.eye(4), 0.0
    yield pose, travel
    for before, after in pairwise(frames):
        turn = fit_rotation(tracks.host_bundle(before, [after]), 1)
        pose, travel = turn.pose @ pose, travel + turn.travel
        yield pose, travel


def _solve_with_parallax(
    tracks: LensTracks, frames: Sequence[int], with_parallax: np.ndarray
) -> np.ndarray:
    """Return world-to-camera poses [K, 4, 4] of the keyframes `frames`, at an arbitrary scale.

    The first window begins at one of the indices `with_parallax`, and then slides both ways.
    """
    start, solved = _clearest_start(tracks, frames, with_parallax)
    # The global adjustment follows, so where corners abound, every other feature is enough here.
    half = np.arange(tracks.raw.id_count) % 2 == 0
    first = list(frames[start : start + len(solved.poses)])
    poses = dict(zip(first, solved.poses, strict=True))
    points = _Points.of(solved, tracks.window_bundle(first)[1])
    for window, rest in (
        (first, frames[start + len(first) :]),
        (first[::-1], frames[:start][::-1]),
    ):
        known, since_restart = points, _RESTART_WINDOW
        for frame in progress(rest, "Solving poses"):
            window = [*window[1 - _FREE - _FIXED :], frame]
            is_rich = min(tracks.raw.corners[each] for each in window[-3:]) > _PLENTY
            wanted = half if is_rich else None
            bundle, ids = tracks.window_bundle(window, wanted=wanted)
            step = fit_rotation(tracks.host_bundle(window[-2], [frame]), 1).pose
            poses[frame] = step @ poses[window[-2]]
            bundle = known.placed_in(
                replace(bundle, poses=np.array([poses[f] for f in window])), ids
            )
            bundle = _refine(bundle, np.isin(ids, known.ids))
            since_restart += 1
            if since_restart > 2 and _latest_inlier_share(bundle) < _GOOD_SHARE:
                bundle, since_restart = _restarted(tracks, window, bundle, ids, wanted), 0
            poses |= zip(window, bundle.poses, strict=True)
            known = _Points.of(bundle, ids)
    return np.array([poses[frame] for frame in frames])


def _clearest_start(
    tracks: LensTracks, frames: Sequence[int], starts: np.ndarray
) -> tuple[int, Bundle]:
    """Return one of the indices `starts` into `frames`, and the solved window that begins there.

    A window that is solved inside out would mislead all later ones. So those with the most corners
    are tried, until one's mirror image fits clearly worse.
    """
    tried = []
    roomy = starts[: max(np.searchsorted(starts, len(frames) - _RESTART_WINDOW), 1)][::2].tolist()

    def corners(start: int) -> int:
        return min(tracks.raw.corners[frame] for frame in frames[start + 1 : start + 5])

    for start in sorted(roomy, key=corners, reverse=True)[:_STARTS]:
        solved = solve_from_scratch(first_window(tracks, frames[start:]))
        tried.append((mirror_margin(solved), start, solved))
        if tried[-1][0] > _CLEAR_MARGIN:
            break
    return max(tried, key=lambda each: each[0])[1:]


def _latest_inlier_share(bundle: Bundle) -> float:
    """Return the share of inliers among the observations in the bundle's last frame."""
    latest = bundle.with_observations(bundle.observations.frame == len(bundle.poses) - 1)
    return float(latest.inliers().sum() / max(len(latest.observations.frame), 1))


def _restarted(
    tracks: LensTracks,
    window: Sequence[int],
    bundle: Bundle,
    ids: np.ndarray,
    wanted: np.ndarray | None,
) -> Bundle:
    """Return the `window`'s `bundle` with its latest frames solved afresh, if that fits better.

    Refining cannot leave a local minimum, such as a step that was taken for a turn. `ids` [P] are
    the bundle's features, and `wanted` is the choice by id that it was made with.
    """
    latest = window[-_RESTART_WINDOW:]
    fresh, fresh_ids = tracks.window_bundle(latest, wanted=wanted)
    turns = np.array([pose for pose, _ in _rotation_only_poses(tracks, latest)])
    kept = fresh.some_points(_RESTART_POINTS)
    fresh = solve_from_scratch(replace(fresh.with_points(kept), poses=turns))
    # The two solutions must agree on how far away the points of their first common frame are.
    anchor, same = bundle.poses[-len(latest)], np.searchsorted(ids, fresh_ids[kept])
    shared = (fresh.host == 0) & (fresh.inlier_counts() > 0) & (bundle.inlier_counts()[same] > 0)
    depths = bundle.world()[same] @ anchor[2, :3] + anchor[2, 3]
    if not (shared := shared & (depths > 0)).any():
        return bundle
    fresh = fresh.scaled(float(np.median((depths * fresh.inverse_depth)[shared])))
    poses = np.vstack([bundle.poses[: -len(latest)], fresh.poses @ anchor])
    tried = adjust(replace(bundle, poses=poses), np.zeros(0, int), tolerance=10, rounds=3)
    tried = adjust(tried, np.arange(max(len(poses) - _FREE, 2), len(poses)), rounds=6)
    return min(bundle, tried, key=Bundle.cost)


def _refine(bundle: Bundle, is_known: np.ndarray) -> Bundle:
    """Return `bundle` refined after a frame was appended to its window.

    That frame is placed by the points that are `is_known` [P]; then the depths are solved, and then
    the window's latest poses and the depths together.
    """
    count, observations = len(bundle.poses), bundle.observations
    last = (observations.frame == count - 1) & is_known[observations.point]
    alone = adjust(bundle.with_observations(last), np.array([count - 1]), depths=False, tolerance=4)
    bundle = adjust(
        replace(alone, observations=observations), np.zeros(0, int), tolerance=4, rounds=2
    )
    return adjust(bundle, np.arange(max(count - _FREE, 2), count), rounds=4)


class _Points(NamedTuple):
    """The points solved so far that have an inlier observation, in world coordinates."""

    ids: np.ndarray  # [P], rising
    world: np.ndarray  # [P, 3]
    median_inverse_depth: float

    @classmethod
    def of(cls, bundle: Bundle, ids: np.ndarray) -> "_Points":
        """Collect the points of a solved `bundle`, whose feature ids are `ids` [P]."""
        kept = bundle.inlier_counts() > 0
        recent = kept & (bundle.host >= len(bundle.poses) - 4)
        median = np.median(bundle.inverse_depth[recent if recent.any() else slice(None)])
        return cls(ids[kept], bundle.world()[kept], float(median))

    def placed_in(self, bundle: Bundle, ids: np.ndarray) -> Bundle:
        """Return `bundle` with these points' depths where `ids` match, and the median elsewhere."""
        _, theirs, ours = np.intersect1d(ids, self.ids, return_indices=True)
        axes = bundle.poses[bundle.host[theirs], 2]
        depth = (axes[:, :3] * self.world[ours]).sum(1) + axes[:, 3]
        inverse = np.full(len(ids), self.median_inverse_depth)
        inverse[theirs[depth > 0]] = 1 / depth[depth > 0]
        return replace(bundle, inverse_depth=inverse)
