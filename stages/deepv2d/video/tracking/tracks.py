"""The features followed through a whole video, and the bundles that some frames of it make."""

from collections.abc import Iterable, Sequence

import numpy as np

from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Sightings
from graphkit.stages.deepv2d.video.tracking.following import Sighted, follow_video
from graphkit.stages.deepv2d.video.tracking.spool import Spool


class Tracks:
    """A shot is a run of frames that follow from each other. A lost frame belongs to none."""

    def __init__(self, frames: Iterable[np.ndarray]) -> None:
        self._sighted: Spool[Sighted | None] = Spool()
        #: Each shot's keyframes, among which are its first and its last frame.
        self.shots: list[list[int]] = []
        followed, moved, is_provisional = [], [], False
        self.corners: list[int] = []
        for frame, sighted in enumerate(follow_video(frames)):
            self._sighted.append(sighted)
            followed.append(sighted is not None)
            moved.append(sighted is not None and sighted.moved)
            self.corners.append(sighted.corners() if sighted else 0)
            if sighted is None:
                continue
            if sighted.starts_shot:
                self.shots.append([])
            elif is_provisional:
                self.shots[-1].pop()
            self.shots[-1].append(frame)
            is_provisional = not sighted.is_keyframe
        self.followed, self.moved = np.array(followed, bool), np.array(moved, bool)

    def __len__(self) -> int:
        return len(self._sighted)

    def __getitem__(self, frame: int) -> Sighted:
        sighted = self._sighted[frame]
        assert sighted is not None
        return sighted

    def star(self, host: int, others: Sequence[int], intrinsics: np.ndarray) -> Bundle:
        """All of one frame's features, as seen from `others`. Poses and depths are yet to find."""
        return self.chain([host, *others], intrinsics, hosts=1)[0]

    def chain(
        self, frames: Sequence[int], intrinsics: np.ndarray, hosts: int | None = None
    ) -> tuple[Bundle, np.ndarray]:
        """A bundle whose first `hosts` frames each host their new features, and those ids."""
        sighted = [self[frame] for frame in frames]
        frame = np.repeat(np.arange(len(frames)), [len(each.ids) for each in sighted])
        ids, pixels, whitening = (
            np.concatenate(parts) for parts in zip(*(each[:3] for each in sighted), strict=True)
        )
        points, first = np.unique(ids[frame < (hosts or len(frames))], return_index=True)
        again = np.isin(ids, points)
        again[first] = False
        seen = Sightings(frame[again], np.searchsorted(points, ids[again]), pixels[again])
        poses = np.tile(np.eye(4), (len(frames), 1, 1))
        hosted = frame[first], pixels[first], whitening[first]
        return Bundle(intrinsics, poses, *hosted, np.ones(len(points)), seen), points
