"""Following features through a video, and telling where they are lost."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from graphkit.stages.deepv2d.video.tracking.features import Features, Picture, follow, search

#: A feature is followed over at most this many keyframes, because it slowly slides off its point.
MAX_AGE = 12
_KEYFRAME_MOTION = 20.0  # pixels
_KEYFRAME_SHARE = 0.7  # of the features that the frame after the last keyframe had
_MIN_FEATURES, _MIN_SHARE = 25, 0.15
_CORNER = 0.3  # the least trust in each direction
_AT_REST = 1.5  # pixels
#: For this many frames after a break, the view from before it is looked for.
_PATIENCE = 15
_SHORTEST_SHOT = 5  # frames, unless nothing else is left


class Sighted(NamedTuple):
    """The features in one frame. Within a shot, they are numbered in the order of appearance."""

    ids: np.ndarray  # [P], rising
    pixels: np.ndarray  # [P, 2]
    whitening: np.ndarray  # [P, 2, 2]
    new: int  # how many of them, the last ones, first appear here
    is_keyframe: bool
    starts_shot: bool
    moved: bool

    def corners(self) -> int:
        """How many of the features show a position in both directions."""
        followed = self.whitening[: len(self.ids) - self.new or None]
        return int((np.linalg.norm(followed, axis=2).min(1) > _CORNER).sum())


def follow_video(frames: Iterable[np.ndarray]) -> Iterator[Sighted | None]:
    """One result for each frame, a few frames late. None is a frame that matches no other."""
    shot: _Shot | None = None
    trial: _Shot | None = None
    held: list[Sighted] = []
    for picture in map(Picture, frames):
        if shot and (sighted := shot.advance(picture)):
            yield from [None] * len(held)
            yield sighted
            trial, held = None, []
        elif trial and (sighted := trial.advance(picture)):
            held.append(sighted)
            if len(held) >= (_PATIENCE if shot else _SHORTEST_SHOT):
                yield from held
                shot, trial, held = trial, None, []
        else:
            if len(held) >= _SHORTEST_SHOT:
                shot = trial
                yield from held
            else:
                yield from [None] * len(held)
            trial = _Shot(picture)
            held = [trial.first]
    yield from held if len(held) > 1 else [None] * len(held)


class _Shot:
    """Features are matched against the latest keyframe, so errors add up only per keyframe."""

    _usual: int  # how many features the frame after the keyframe had; 0 until then
    _latest: np.ndarray  # [P, 2]: where they were last
    _resting: np.ndarray  # [P, 2]: where they were when the camera last moved

    def __init__(self, picture: Picture) -> None:
        self._count = 0
        self._ids = self._ages = np.zeros(0, int)
        self._features = Features(np.zeros((0, 2), "f"), np.zeros((0, 2, 2)))
        self._velocity = np.zeros(2, "f")
        new = self._make_keyframe(picture, self._features.pixels, np.zeros(0, bool))
        self.first = Sighted(self._ids, *new, len(self._ids), True, True, False)

    def advance(self, picture: Picture) -> Sighted | None:
        """None, and no change, if the picture does not go on from this shot."""
        features = self._features
        if len(features.pixels) < _MIN_FEATURES:
            return None
        there, found = follow(self._keyframe, picture, features, self._latest + self._velocity)
        if found.sum() < 0.5 * (self._usual or len(found)):
            searched = search(self._keyframe, picture, features)
            there, found = max((there, found), searched, key=lambda result: result[1].sum())
        if found.sum() < max(_MIN_FEATURES, _MIN_SHARE * len(found)):
            return None

        self._velocity = np.median((there - self._latest)[found], 0)
        self._latest = np.where(found[:, None], there, self._latest + self._velocity)
        self._usual = self._usual or int(found.sum())
        if moved := _travel(self._resting, there, features, found) > _AT_REST:
            self._resting = self._latest
        old = self._ids[found], there[found], features.whitening[found]
        is_far = _travel(features.pixels, there, features, found) > _KEYFRAME_MOTION
        if not (is_far or found.sum() < _KEYFRAME_SHARE * self._usual):
            return Sighted(*old, 0, False, False, moved)
        new = self._make_keyframe(picture, there, found)
        new_ids = self._ids[len(self._ids) - len(new.pixels) :]
        ids, pixels, whitening = map(np.concatenate, zip(old, (new_ids, *new), strict=True))
        return Sighted(ids, pixels, whitening, len(new_ids), True, False, moved)

    def _make_keyframe(self, picture: Picture, there: np.ndarray, found: np.ndarray) -> Features:
        """Carry on with what was found, and return the features added where there were none."""
        # Ages differ a little, or all the first frame's features would end at once.
        kept = found & (self._ages + 1 + self._ids % 4 < MAX_AGE)
        new = picture.features(there[kept])
        count = len(new.pixels)
        self._features = Features(
            np.vstack([there[kept], new.pixels]),
            np.vstack([self._features.whitening[kept], new.whitening]),
        )
        self._ids = np.append(self._ids[kept], self._count + np.arange(count))
        self._ages = np.append(self._ages[kept] + 1, np.zeros(count, int))
        self._count += count
        self._keyframe, self._usual = picture, 0
        self._latest = self._resting = self._features.pixels
        return new


def _travel(before: np.ndarray, after: np.ndarray, features: Features, found: np.ndarray) -> float:
    """How far the faster features have moved, in pixels. An edge may slide along itself unseen."""
    whitening = features.whitening[found]
    across = whitening / np.linalg.norm(whitening, axis=2).max(1)[:, None, None]
    steps = np.einsum("pij,pj->pi", across, (after - before)[found])
    return float(np.percentile(np.linalg.norm(steps, axis=1), 70))
