"""Tracking features from frame to frame, choosing keyframes, and detecting cuts and lost frames."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphkit.stages.deepv2d.video.tracking.features import (
    CORNER,
    Features,
    TrackingImage,
    follow,
    search,
)

#: A feature is followed over at most this many keyframes, because it slowly slides off its point.
MAX_AGE = 12
_KEYFRAME_MOTION = 20.0  # pixels
_KEYFRAME_SHARE = 0.7  # of the features that the frame after the last keyframe had
MIN_FEATURES, _MIN_SHARE = 25, 0.15
_AT_REST = 1.5  # pixels
#: After tracking is lost, the tracker tries to resume the old shot until a new one has this many
#: frames. Only at the end of a video may a shot be shorter.
_SHORTEST_SHOT = 5


class FrameFeatures(NamedTuple):
    """The features tracked in one frame. Within a shot, `ids` count up in order of appearance."""

    ids: np.ndarray  # [P], rising
    pixels: np.ndarray  # [P, 2]
    whitening: np.ndarray  # [P, 2, 2]
    new: int  # how many of them, the last ones, first appear here
    is_keyframe: bool
    starts_shot: bool
    moved: bool

    def corners(self) -> int:
        """Return how many of the tracked features are corners rather than edge points."""
        followed = self.whitening[: len(self.ids) - self.new or None]
        return int((np.linalg.norm(followed, axis=2).min(1) > CORNER).sum())


def follow_video(frames: Iterable[TrackingImage]) -> Iterator[FrameFeatures | None]:
    """Track `frames`, and yield each one's features, or None if it matches no other.

    Results come in order, but may lag a few frames behind the input.
    """
    shot: _Shot | None = None
    trial: _Shot | None = None
    held: list[FrameFeatures] = []
    for image in frames:
        if shot and (observed := shot.advance(image)):
            yield from [None] * len(held)
            yield observed
            trial, held = None, []
        elif trial and (observed := trial.advance(image)):
            held.append(observed)
            if len(held) >= _SHORTEST_SHOT:
                yield from held
                shot, trial, held = trial, None, []
        else:
            yield from [None] * len(held)
            trial = _Shot(image)
            held = [trial.first]
    if len(held) > 1:
        yield from held
    else:
        yield from [None] * len(held)


class _Shot:
    """The tracker's state within one shot, which starts at `image`.

    Features are matched against the latest keyframe, so errors add up only once per keyframe.
    """

    _first_count: int  # how many features the frame after the keyframe had; 0 until then
    _latest: np.ndarray  # [P, 2]: where they were last
    _resting: np.ndarray  # [P, 2]: where they were when the camera last moved

    def __init__(self, image: TrackingImage) -> None:
        self._count = 0
        self._ids = self._ages = np.zeros(0, int)
        self._features = Features(np.zeros((0, 2), "f"), np.zeros((0, 2, 2)))
        self._velocity = np.zeros(2, "f")
        new = self._make_keyframe(image, self._features.pixels, np.zeros(0, bool))
        self.first = FrameFeatures(self._ids, *new, len(self._ids), True, True, False)

    def advance(self, image: TrackingImage) -> FrameFeatures | None:
        """Track into the next `image`. Return None, changing nothing, if too few features match."""
        features = self._features
        if len(features.pixels) < MIN_FEATURES:
            return None
        there, found = follow(self._keyframe, image, features, self._latest + self._velocity)
        if found.sum() < 0.5 * (self._first_count or len(found)):
            searched = search(self._keyframe, image, features)
            there, found = max((there, found), searched, key=lambda result: result[1].sum())
        if found.sum() < max(MIN_FEATURES, _MIN_SHARE * len(found)):
            return None

        self._velocity = np.median((there - self._latest)[found], 0)
        self._latest = np.where(found[:, None], there, self._latest + self._velocity)
        self._first_count = self._first_count or int(found.sum())
        if moved := _travel(self._resting, there, features, found) > _AT_REST:
            self._resting = self._latest
        old = self._ids[found], there[found], features.whitening[found]
        is_far = _travel(features.pixels, there, features, found) > _KEYFRAME_MOTION
        if not (is_far or found.sum() < _KEYFRAME_SHARE * self._first_count):
            return FrameFeatures(*old, 0, False, False, moved)
        new = self._make_keyframe(image, there, found)
        new_ids = self._ids[len(self._ids) - len(new.pixels) :]
        ids, pixels, whitening = map(np.concatenate, zip(old, (new_ids, *new), strict=True))
        return FrameFeatures(ids, pixels, whitening, len(new_ids), True, False, moved)

    def _make_keyframe(
        self, image: TrackingImage, there: np.ndarray, found: np.ndarray
    ) -> Features:
        """Make `image` the keyframe, and return the new features detected in it.

        The old features that were `found` [P] go on from `there` [P, 2], unless they are too old.
        """
        # Ages differ a little, or all the first frame's features would end at once.
        kept = found & (self._ages + 1 + self._ids % 4 < MAX_AGE)
        new = image.features(there[kept])
        count = len(new.pixels)
        self._features = Features(
            np.vstack([there[kept], new.pixels]),
            np.vstack([self._features.whitening[kept], new.whitening]),
        )
        self._ids = np.append(self._ids[kept], self._count + np.arange(count))
        self._ages = np.append(self._ages[kept] + 1, np.zeros(count, int))
        self._count += count
        self._keyframe, self._first_count = image, 0
        self._latest = self._resting = self._features.pixels
        return new


def _travel(before: np.ndarray, after: np.ndarray, features: Features, found: np.ndarray) -> float:
    """Return the 70th percentile of the `found` features' motion from `before` to `after`.

    It is in pixels. Motion along an edge cannot be measured, and so hardly counts. `before` and
    `after` are the positions [P, 2] of all `features`, and `found` is a mask [P].
    """
    whitening = features.whitening[found]
    across = whitening / np.linalg.norm(whitening, axis=2).max(1)[:, None, None]
    steps = np.einsum("pij,pj->pi", across, (after - before)[found])
    return float(np.percentile(np.linalg.norm(steps, axis=1), 70))
