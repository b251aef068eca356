"""A pose for every frame of a video, and how far each can be trusted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from graphkit import progress
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.video.mapping.assembly import Map
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, adjust
from graphkit.stages.deepv2d.video.tracking.distances import ASSUMED_DEPTH, Distances
from graphkit.stages.deepv2d.video.tracking.keyframes import (
    KeyframePath,
    KeyframeView,
    Step,
    ends_of,
    keyframe_views,
    path_with_poses,
)
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks

_AT_ONCE = 8  # how many of the frames between two keyframes are solved together
#: A shot of fewer keyframes, beside a step that cannot be trusted, is not trusted either.
_FEWEST_KEYFRAMES = 4


@dataclass
class Trajectory:
    """The camera poses of F frames. A lost frame's pose is interpolated from those around it."""

    poses: np.ndarray  # [F, 4, 4] world to camera
    lost: np.ndarray  # [F]
    #: [F]: nothing relates the poses of different shots. A shot may resume after another.
    shot: np.ndarray
    #: [F]: whether a frame can give parallax. It cannot if it is blank, or the camera only rotates.
    moves: np.ndarray
    #: Each keyframe's near and median depth, or None where it has no parallax.
    keyframes: dict[int, Distances | None] = field(default_factory=dict)
    #: Each keyframe's points, in the same order.
    views: Sequence[KeyframeView] = ()
    #: Whether the poses are the user's.
    is_given: bool = False

    @classmethod
    def unknown(cls, count: int) -> Self:
        """Return a trajectory of `count` frames that are all lost."""
        poses = np.tile(np.eye(4), (count, 1, 1))
        return cls(poses, np.ones(count, bool), np.zeros(count, int), np.zeros(count, bool))


def trajectory_from_map(solved: Map) -> Trajectory:
    """Solve the frames between a video's keyframes, and mark what cannot be trusted as lost."""
    tracks, path, views, sound = solved
    trajectory = replace(Trajectory.unknown(len(tracks.raw)), views=views)
    is_placed = _placed_keyframes(path, sound)
    trajectory.poses[path.frames], trajectory.lost[path.frames] = path.poses, ~is_placed
    for place, frame in enumerate(progress(path.frames.tolist(), "Placing frames")):
        view = views[place]
        trajectory.keyframes[frame] = view.distances if is_placed[place] else None
        if place < len(sound) and sound[place] and is_placed[place]:
            following, moves = path.frames[place + 1], path.steps[place] == Step.MOVE
            trajectory.moves[frame : following + 1] |= moves
            between = [f for f in range(frame + 1, following) if tracks.raw.followed[f]]
            _place_between(trajectory, tracks, frame, view, between, moves)
    # Shots are numbered as they appear, and a frame counts with the placed keyframe before it.
    if is_placed.any():
        frames, pieces = path.frames[is_placed], path.piece[is_placed].tolist()
        numbers = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
        before = np.searchsorted(frames[1:], np.arange(len(tracks.raw)), side="right")
        trajectory.shot = np.array([numbers[piece] for piece in pieces])[before]
    _interpolate_lost(trajectory)
    return trajectory


def trajectory_from_poses(
    tracks: LensTracks, poses: np.ndarray, has_texture: Callable[[int], bool]
) -> Trajectory:
    """Return the trajectory of known world-to-camera `poses` [F, 4, 4], with keyframe distances.

    A frame whose pose is NaN is lost. One that could not be tracked becomes a keyframe itself, if
    `has_texture` is true for its number. A blank frame is compared with no other.
    """
    raw, lost = tracks.raw, np.isnan(poses).any((1, 2))
    trajectory = Trajectory(poses.copy(), lost, np.zeros(len(raw), int), ~lost, is_given=True)
    distances = {}
    if len((path := path_with_poses(tracks, poses)).frames):
        trajectory.views = keyframe_views(tracks, path)
        distances = {view.frame: view.distances for view in trajectory.views}
    latest = next(filter(None, distances.values()), Distances(ASSUMED_DEPTH / 2, ASSUMED_DEPTH))
    untracked = np.flatnonzero(~raw.followed & ~lost).tolist()
    trajectory.moves[untracked] = list(map(has_texture, untracked))
    for frame in sorted({*distances, *(frame for frame in untracked if trajectory.moves[frame])}):
        latest = trajectory.keyframes[frame] = distances.get(frame) or latest
    _interpolate_lost(trajectory)
    return trajectory


def _placed_keyframes(path: KeyframePath, sound: np.ndarray) -> np.ndarray:
    """Return whether each keyframe [K] can be trusted, given the steps that can [K - 1]."""
    doubtful = ~sound & (path.steps != Step.CUT)
    beside_doubt = ends_of(doubtful)
    is_held = ends_of(sound)
    is_short = np.bincount(path.piece, is_held)[path.piece] < _FEWEST_KEYFRAMES
    return is_held & ~(is_short & np.isin(path.piece, path.piece[beside_doubt]))


def _place_between(
    trajectory: Trajectory,
    tracks: LensTracks,
    keyframe: int,
    view: KeyframeView,
    frames: Sequence[int],
    moves: bool,
) -> None:
    """Solve the `frames` that follow a keyframe, from its points, and write them into `trajectory`.

    Unless the camera `moves`, only rotations are solved.
    """
    has_depth, points, before = moves and view.distances is not None, view.points, keyframe
    usable = points.inlier_counts() > 0 if has_depth else np.ones(len(points.host), bool)
    for start in range(0, len(frames), _AT_ONCE):
        some = frames[start : start + _AT_ONCE]
        bundle = tracks.host_bundle(keyframe, some)
        bundle = replace(
            bundle.with_observations(usable[bundle.observations.point]),
            poses=trajectory.poses[[keyframe, *[before] * len(some)]],
            inverse_depth=points.inverse_depth,
        )
        bundle = _locate(bundle, has_depth)
        trajectory.poses[some], before = bundle.poses[1:], some[-1]
        trajectory.lost[some] = moves & ~bundle.has_enough_inliers()[1:]


def _locate(bundle: Bundle, moves: bool) -> Bundle:
    """Solve all poses but the first, with fixed depths. Unless `moves`, solve only rotations."""
    free = np.arange(1, len(bundle.poses))
    bundle = adjust(bundle, free, depths=False, translation=moves, tolerance=8, rounds=3)
    return adjust(bundle, free, depths=False, translation=moves, rounds=4)


def _interpolate_lost(trajectory: Trajectory) -> None:
    """Set each lost frame's pose, in place, by interpolating between the known ones."""
    known, lost = np.flatnonzero(~trajectory.lost), np.flatnonzero(trajectory.lost)
    if len(known) < 2 or not len(lost):
        return
    cameras = np.linalg.inv(trajectory.poses[known])
    turns = Slerp(known, Rotation.from_matrix(cameras[:, :3, :3]))(lost.clip(known[0], known[-1]))
    places = np.transpose([np.interp(lost, known, along) for along in cameras[:, :3, 3].T])
    trajectory.poses[lost] = np.linalg.inv(rigid(turns.as_matrix(), places))
