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
from graphkit.stages.deepv2d.video.tracking.odometry import REACHES, Leg, legs
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks

_AT_ONCE = 8  # frames between two keyframes


@dataclass
class Course:
    """F frames. A lost one has a pose between those around it."""

    poses: np.ndarray  # [F, 4, 4] world to camera
    lost: np.ndarray  # [F]
    shot: np.ndarray  # [F]: nothing relates the poses of different shots
    #: [F]: frames with one number share a scale. -1 where the camera was taken to only turn.
    leg: np.ndarray
    #: What each keyframe sees. None without parallax.
    keyframes: dict[int, Distances | None] = field(default_factory=dict)


def estimate_course(tracks: Tracks, intrinsics: np.ndarray, unit: float) -> Course:
    """Each shot starts where the last ended, and its first view is `ASSUMED_DEPTH` units deep."""
    count = len(tracks)
    course = Course(
        np.tile(np.eye(4), (count, 1, 1)),
        ~tracks.followed,
        _shot_numbers(tracks),
        np.full(count, -1),
    )
    latest = np.eye(4)
    for shot in tracks.shots:
        usual = ASSUMED_DEPTH * unit
        for leg in legs(tracks, shot, intrinsics):
            usual = (
                _add_leg(
                    course, tracks, _in_world(leg, latest, usual, tracks, intrinsics), intrinsics
                )
                or usual
            )
            latest = course.poses[leg.frames[-1]]
    _bridge_lost(course)
    return course


def given_course(tracks: Tracks, intrinsics: np.ndarray, poses: np.ndarray) -> Course:
    """With known poses nothing is lost: a frame that matches no other is a keyframe itself."""
    zeros = np.zeros(len(tracks), int)
    course = Course(poses, zeros.astype(bool), zeros, zeros)
    seen = {}
    for shot in tracks.shots:
        own = poses[shot]
        for place in progress(range(len(shot)), "Placing keyframes"):
            seen[shot[place]] = Distances.of(_points(tracks, shot, place, own, intrinsics))
    latest = next(filter(None, seen.values()), Distances(ASSUMED_DEPTH / 2, ASSUMED_DEPTH))
    for frame in sorted({*seen, *np.flatnonzero(~tracks.followed).tolist()}):
        latest = course.keyframes[frame] = seen.get(frame) or latest
    return course


def _shot_numbers(tracks: Tracks) -> np.ndarray:
    starts = [shot[0] for shot in tracks.shots[1:]]
    return np.searchsorted(starts, np.arange(len(tracks)), side="right")


def _in_world(
    leg: Leg, start: np.ndarray, depth: float, tracks: Tracks, intrinsics: np.ndarray
) -> Leg:
    """Begin at the pose `start`, at the scale that gives the first view a median of `depth`."""
    views = (_points(tracks, leg.frames, p, leg.poses, intrinsics) for p in range(len(leg.frames)))
    first = next(filter(None, map(Distances.of, views)), None) if leg.moves else None
    factor = depth / first.median if first else 1.0
    return leg._replace(poses=rigid(leg.poses[:, :3, :3], leg.poses[:, :3, 3] * factor) @ start)


def _add_leg(course: Course, tracks: Tracks, leg: Leg, intrinsics: np.ndarray) -> float | None:
    """Enter a leg's keyframes and the frames between them. Returns the last median depth seen."""
    latest = None
    course.poses[leg.frames] = leg.poses
    if leg.moves:
        course.leg[leg.frames[0] : leg.frames[-1] + 1] = leg.frames[0]
    for place, frame in enumerate(progress(leg.frames, "Placing frames")):
        points = _points(tracks, leg.frames, place, leg.poses, intrinsics)
        distances = Distances.of(points) if leg.moves else None
        course.keyframes[frame] = distances or course.keyframes.get(frame)
        latest = distances.median if distances else latest
        usable = points.support() > 0 if distances else np.ones(len(points.host), bool)
        following = leg.frames[min(place + 1, len(leg.frames) - 1)]
        between = [f for f in range(frame + 1, following) if tracks.followed[f]]
        before = frame
        for start in range(0, len(between), _AT_ONCE):
            some = between[start : start + _AT_ONCE]
            star = tracks.star(frame, some, intrinsics)
            star = replace(
                star.with_sightings(usable[star.seen.point]),
                poses=course.poses[[frame, *[before] * len(some)]],
                inverse_depth=points.inverse_depth,
            )
            star = _locate(star, moves=distances is not None)
            course.poses[some], before = star.poses[1:], some[-1]
            course.lost[some] = leg.moves & ~star.is_believed()[1:]
        if leg.moves and place:
            course.lost[frame] = not points.is_believed()[1:].any()
    return latest


def _points(
    tracks: Tracks, keyframes: Sequence[int], place: int, poses: np.ndarray, intrinsics: np.ndarray
) -> Bundle:
    """The features of one of some keyframes, at the depths that those around it give them."""
    around = [place + side * reach for reach in REACHES for side in (1, -1)]
    around = [other for other in around if 0 <= other < len(keyframes)]
    star = tracks.star(keyframes[place], [keyframes[other] for other in around], intrinsics)
    return triangulate(replace(star, poses=poses[[place, *around]]))


def _locate(star: Bundle, moves: bool) -> Bundle:
    free = np.arange(1, len(star.poses))
    star = adjust(star, free, depths=False, translation=moves, tolerance=8, rounds=3)
    return adjust(star, free, depths=False, translation=moves, rounds=4)


def _bridge_lost(course: Course) -> None:
    known, lost = np.flatnonzero(~course.lost), np.flatnonzero(course.lost)
    if len(known) < 2 or not len(lost):
        return
    cameras = np.linalg.inv(course.poses[known])
    turns = Slerp(known, Rotation.from_matrix(cameras[:, :3, :3]))(lost.clip(known[0], known[-1]))
    places = np.transpose([np.interp(lost, known, along) for along in cameras[:, :3, 3].T])
    course.poses[lost] = np.linalg.inv(rigid(turns.as_matrix(), places))
