"""The feature tracks of a whole video, and bundles made from chosen frames of it."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Observations
from graphkit.stages.deepv2d.video.tracking.features import TrackingImage
from graphkit.stages.deepv2d.video.tracking.spool import Spool
from graphkit.stages.deepv2d.video.tracking.tracker import FrameFeatures, follow_video

_CACHED = 32  # frames: more than a window has


class Tracks:
    """The features tracked through `frames`. `tracks[f]` gives those of a tracked frame.

    A shot is a run of frames that were tracked from each other, and a lost frame belongs to none.
    For each frame, `followed` says whether it was tracked, `moved` whether the camera moved, and
    `corners` how many corners it has.
    """

    def __init__(self, frames: Iterable[TrackingImage]) -> None:
        self._observed: Spool[FrameFeatures | None] = Spool()
        #: Each shot's keyframes, among which are its first and its last frame.
        self.shots: list[list[int]] = []
        followed, moved, is_provisional = [], [], False
        self.corners: list[int] = []
        #: Ids count up through the whole video, and stay below this.
        self.id_count = first_id = 0
        for frame, observed in enumerate(follow_video(frames)):
            if observed is not None:
                first_id = self.id_count if observed.starts_shot else first_id
                observed = observed._replace(ids=observed.ids + first_id)
                self.id_count = max(self.id_count, observed.ids.max(initial=-1) + 1)
            self._observed.append(observed)
            followed.append(observed is not None)
            moved.append(observed is not None and observed.moved)
            self.corners.append(observed.corners() if observed else 0)
            if observed is None:
                continue
            if observed.starts_shot:
                self.shots.append([])
            elif is_provisional:
                self.shots[-1].pop()
            self.shots[-1].append(frame)
            is_provisional = not observed.is_keyframe
        self.followed, self.moved = np.array(followed, bool), np.array(moved, bool)

    def __len__(self) -> int:
        return len(self._observed)

    def __getitem__(self, frame: int) -> FrameFeatures:
        observed = self._observed[frame]
        assert observed is not None
        return observed


class LensTracks:
    """The tracks of a video, as a pinhole camera with the intrinsics of `lens` would see them.

    `lens` is for the size at which the frames were tracked.
    """

    def __init__(self, raw: Tracks, lens: Lens) -> None:
        self.raw, self.lens = raw, lens
        self._cached = functools.lru_cache(_CACHED)(self._undistorted)

    def __getitem__(self, frame: int) -> FrameFeatures:
        return self._cached(frame)

    def _undistorted(self, frame: int) -> FrameFeatures:
        observed = self.raw[frame]
        return observed._replace(pixels=self.lens.undistort(observed.pixels))

    def host_bundle(self, host: int, others: Sequence[int]) -> Bundle:
        """Return an unsolved bundle of the features of frame `host`, as observed in `others`.

        The bundle's frame 0 is `host`, and `others` follow in order.
        """
        return self.window_bundle([host, *others], hosts=1)[0]

    def window_bundle(
        self, frames: Sequence[int], hosts: int | None = None, wanted: np.ndarray | None = None
    ) -> tuple[Bundle, np.ndarray]:
        """Return an unsolved bundle of `frames`, and the feature id [P] of each of its points.

        A point's host is the first of `frames` that has it. Only the features of the first `hosts`
        frames (default: all) become points, and only those for whose ids `wanted` is true.
        """
        observed = []
        for ids, pixels, whitening, *_ in map(self.__getitem__, frames):
            kept = slice(None) if wanted is None else wanted[ids]
            observed.append((ids[kept], pixels[kept], whitening[kept]))
        frame = np.repeat(np.arange(len(frames)), [len(each[0]) for each in observed])
        ids, pixels, whitening = map(np.concatenate, zip(*observed, strict=True))
        points, first = np.unique(ids[frame < (hosts or len(frames))], return_index=True)
        again = np.isin(ids, points)
        again[first] = False
        observations = Observations(
            frame[again], np.searchsorted(points, ids[again]), pixels[again]
        )
        poses = np.tile(np.eye(4), (len(frames), 1, 1))
        hosted = frame[first], pixels[first], whitening[first]
        return Bundle(
            self.lens.intrinsics, poses, *hosted, np.ones(len(points)), observations
        ), points
