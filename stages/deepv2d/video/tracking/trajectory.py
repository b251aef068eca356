"""A pose for every frame of a video, and how far each can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from graphkit import progress
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, adjust
from graphkit.stages.deepv2d.video.tracking.distances import ASSUMED_DEPTH, Distances
from graphkit.stages.deepv2d.video.tracking.initialisation import triangulate
from graphkit.stages.deepv2d.video.tracking.odometry import REACHES, Segment, solve_segments
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks

_AT_ONCE = 8  # how many of the frames between two keyframes are solved together


@dataclass
class Trajectory:
    """The camera poses of F frames. A lost frame's pose is interpolated from those around it."""

    poses: np.ndarray  # [F, 4, 4] world to camera
    lost: np.ndarray  # [F]
    shot: np.ndarray  # [F]: nothing relates the poses of different shots
    #: [F]: frames with the same number share a scale. -1 where the camera only rotates.
    segment: np.ndarray
    #: Each keyframe's near and median depth, or None where it has no parallax.
    keyframes: dict[int, Distances | None] = field(default_factory=dict)


def estimate_trajectory(tracks: Tracks, intrinsics: np.ndarray, unit: float) -> Trajectory:
    """Estimate every frame's pose from the feature tracks. `unit` is `model.unit`, in metres.

    Each shot starts where the last ended, and is scaled so that its first view has a median depth
    of `ASSUMED_DEPTH` x `unit`. `intrinsics` are fx, fy, cx, cy at the size at which the frames
    were tracked.
    """
    count = len(tracks)
    trajectory = Trajectory(
        np.tile(np.eye(4), (count, 1, 1)),
        ~tracks.followed,
        _shot_numbers(tracks),
        np.full(count, -1),
    )
    latest = np.eye(4)
    for shot in tracks.shots:
        depth = ASSUMED_DEPTH * unit
        for segment in solve_segments(tracks, shot, intrinsics):
            placed = _in_world(segment, latest, depth, tracks, intrinsics)
            depth = _add_segment(trajectory, tracks, placed, intrinsics) or depth
            latest = trajectory.poses[segment.frames[-1]]
    _interpolate_lost(trajectory)
    return trajectory


def trajectory_from_poses(tracks: Tracks, intrinsics: np.ndarray, poses: np.ndarray) -> Trajectory:
    """Return the trajectory of known world-to-camera `poses` [F, 4, 4], with keyframe distances.

    No frame is lost: one that could not be tracked becomes a keyframe itself. `intrinsics` are fx,
    fy, cx, cy at the size at which the frames were tracked.
    """
    zeros = np.zeros(len(tracks), int)
    trajectory = Trajectory(poses, zeros.astype(bool), zeros, zeros)
    distances = {}
    for shot in tracks.shots:
        own = poses[shot]
        for place in progress(range(len(shot)), "Placing keyframes"):
            distances[shot[place]] = Distances.of(_points(tracks, shot, place, own, intrinsics))
    latest = next(filter(None, distances.values()), Distances(ASSUMED_DEPTH / 2, ASSUMED_DEPTH))
    for frame in sorted({*distances, *np.flatnonzero(~tracks.followed).tolist()}):
        latest = trajectory.keyframes[frame] = distances.get(frame) or latest
    return trajectory


def _shot_numbers(tracks: Tracks) -> np.ndarray:
    """Return the index [F] of each frame's shot. A lost frame counts with the shot before it."""
    starts = [shot[0] for shot in tracks.shots[1:]]
    return np.searchsorted(starts, np.arange(len(tracks)), side="right")


def _in_world(
    segment: Segment, start: np.ndarray, depth: float, tracks: Tracks, intrinsics: np.ndarray
) -> Segment:
    """Return `segment` starting at the pose `start`, with a first view of median depth `depth`.

    `start` is a world-to-camera pose [4, 4]. If no depth can be measured, the scale is kept.
    `intrinsics` are fx, fy, cx, cy at the size at which the frames were tracked.
    """
    views = (
        _points(tracks, segment.frames, p, segment.poses, intrinsics)
        for p in range(len(segment.frames))
    )
    first = next(filter(None, map(Distances.of, views)), None) if segment.moves else None
    factor = depth / first.median if first else 1.0
    return segment._replace(
        poses=rigid(segment.poses[:, :3, :3], segment.poses[:, :3, 3] * factor) @ start
    )


def _add_segment(
    trajectory: Trajectory, tracks: Tracks, segment: Segment, intrinsics: np.ndarray
) -> float | None:
    """Write a segment's keyframes into `trajectory`, and solve the frames between them.

    Returns the last median depth that was measured, or None if there was none.
    """
    latest = None
    trajectory.poses[segment.frames] = segment.poses
    if segment.moves:
        trajectory.segment[segment.frames[0] : segment.frames[-1] + 1] = segment.frames[0]
    for place, frame in enumerate(progress(segment.frames, "Placing frames")):
        points = _points(tracks, segment.frames, place, segment.poses, intrinsics)
        distances = Distances.of(points) if segment.moves else None
        trajectory.keyframes[frame] = distances or trajectory.keyframes.get(frame)
        latest = distances.median if distances else latest
        usable = points.inlier_counts() > 0 if distances else np.ones(len(points.host), bool)
        following = segment.frames[min(place + 1, len(segment.frames) - 1)]
        between = [f for f in range(frame + 1, following) if tracks.followed[f]]
        before = frame
        for start in range(0, len(between), _AT_ONCE):
            some = between[start : start + _AT_ONCE]
            bundle = tracks.host_bundle(frame, some, intrinsics)
            bundle = replace(
                bundle.with_observations(usable[bundle.observations.point]),
                poses=trajectory.poses[[frame, *[before] * len(some)]],
                inverse_depth=points.inverse_depth,
            )
            bundle = _locate(bundle, moves=distances is not None)
            trajectory.poses[some], before = bundle.poses[1:], some[-1]
            trajectory.lost[some] = segment.moves & ~bundle.has_enough_inliers()[1:]
        if segment.moves and place:
            trajectory.lost[frame] = not points.has_enough_inliers()[1:].any()
    return latest


def _points(
    tracks: Tracks, keyframes: Sequence[int], place: int, poses: np.ndarray, intrinsics: np.ndarray
) -> Bundle:
    """Return a bundle of the features of `keyframes[place]`, triangulated from nearby keyframes.

    The world-to-camera `poses` [K, 4, 4] are those of `keyframes`. `intrinsics` are fx, fy, cx, cy
    at the size at which the frames were tracked.
    """
    around = [place + side * reach for reach in REACHES for side in (1, -1)]
    around = [other for other in around if 0 <= other < len(keyframes)]
    bundle = tracks.host_bundle(
        keyframes[place], [keyframes[other] for other in around], intrinsics
    )
    return triangulate(replace(bundle, poses=poses[[place, *around]]))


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
