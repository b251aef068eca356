"""The path through a video's keyframes, and the points that each keyframe sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphkit import progress
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle
from graphkit.stages.deepv2d.video.tracking.distances import Distances, reliable_points
from graphkit.stages.deepv2d.video.tracking.initialisation import triangulate
from graphkit.stages.deepv2d.video.tracking.odometry import REACHES
from graphkit.stages.deepv2d.video.tracking.spool import Spool
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks


class Step(IntEnum):
    """How the camera got from one keyframe to the next."""

    CUT = 0  # nothing is known
    TURN = 1  # it only rotated
    MOVE = 2  # it moved, with parallax


@dataclass(frozen=True)
class KeyframePath:
    """K keyframes in the order of time."""

    frames: np.ndarray  # [K]
    poses: np.ndarray  # [K, 4, 4] world to camera
    steps: np.ndarray  # [K - 1] of `Step`
    #: [K]: keyframes with the same number have poses that agree, in place and in scale.
    piece: np.ndarray

    @cached_property
    def runs(self) -> np.ndarray:
        """A number [K] for each keyframe, which it shares with those that it reaches by moves."""
        return np.append(0, np.cumsum(self.steps != Step.MOVE))

    @cached_property
    def moves(self) -> np.ndarray:
        """Whether a move begins or ends at each keyframe [K]."""
        return ends_of(self.steps == Step.MOVE)


def ends_of(steps: np.ndarray) -> np.ndarray:
    """Return whether each keyframe [K] begins or ends one of the steps in the mask [K - 1]."""
    return np.append(steps, False) | np.append(False, steps)


def path_with_poses(tracks: LensTracks, poses: np.ndarray) -> KeyframePath:
    """Return the path through the keyframes, for known world-to-camera `poses` [F, 4, 4].

    If a keyframe's pose is NaN, the next frame that has one and was tracked from it stands in.
    """
    usable = np.flatnonzero(tracks.raw.followed & ~np.isnan(poses).any((1, 2)))
    frames: list[int] = []
    shots: list[int] = []
    for number, shot in enumerate(tracks.raw.shots):
        own = usable[(usable >= shot[0]) & (usable <= shot[-1])]
        places = np.unique(np.searchsorted(own, shot))
        frames += own[places[places < len(own)]].tolist()
        shots += [number] * (len(frames) - len(shots))
    steps = np.where(np.diff(shots) == 0, Step.MOVE, Step.CUT)
    return KeyframePath(np.array(frames, int), poses[frames], steps, np.zeros(len(frames), int))


class KeyframeView(NamedTuple):
    """The P features of a keyframe, triangulated from the keyframes `others` around it."""

    frame: int
    ids: np.ndarray  # [P]
    points: Bundle  # its frame 0 is the keyframe, and `others` follow
    others: np.ndarray  # indices into the path
    reliable: np.ndarray  # [P]: whether a point's depth is known
    distances: Distances | None  # None without parallax


def keyframe_view(
    tracks: LensTracks, path: KeyframePath, place: int, reaches: Sequence[int] = REACHES
) -> KeyframeView:
    """Triangulate the features of the keyframe with the index `place` in `path`.

    It is compared with the keyframes that are `reaches` places before and after it.
    """
    others = np.array([place + side * reach for reach in reaches for side in (1, -1)])
    others = others[(others >= 0) & (others < len(path.frames))]
    others = others[path.runs[others] == path.runs[place]]
    frame = int(path.frames[place])
    bundle = tracks.host_bundle(frame, path.frames[others].tolist())
    points = triangulate(replace(bundle, poses=path.poses[[place, *others]]))
    reliable = reliable_points(points)
    return KeyframeView(
        frame, tracks[frame].ids, points, others, reliable, Distances.of(points, reliable)
    )


def keyframe_views(tracks: LensTracks, path: KeyframePath) -> Sequence[KeyframeView]:
    """Return the views of all keyframes, which are kept on disk."""
    views: Spool[KeyframeView] = Spool()
    for place in progress(range(len(path.frames)), "Triangulating"):
        views.append(keyframe_view(tracks, path, place))
    return views
