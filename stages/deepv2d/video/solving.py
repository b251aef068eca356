"""From a user's footage and files to the camera's lens and path."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.readers.footage import Footage
from graphkit.stages.deepv2d.data.readers.trajectories import poses_at, read_camera_poses
from graphkit.stages.deepv2d.video.pose_check import check_poses
from graphkit.stages.deepv2d.video.tracked_video import TrackedVideo
from graphkit.stages.deepv2d.video.tracking.features import tracking_size
from graphkit.stages.deepv2d.video.tracking.focal import (
    default_intrinsics,
    estimate_intrinsics,
    sample_windows,
)
from graphkit.stages.deepv2d.video.tracking.trajectory import (
    Trajectory,
    estimate_trajectory,
    trajectory_from_poses,
)


@dataclass(frozen=True)
class SolvedVideo:
    """A video whose cameras are known. `lens` is at the size of `video`'s images."""

    video: TrackedVideo
    lens: Lens
    trajectory: Trajectory
    #: Whether lengths are true metres.
    is_metric: bool = False
    #: What the user should know about how it was solved.
    notes: tuple[str, ...] = ()


def solve_frames(
    images: Iterator[np.ndarray], count: int, lens: Lens, unit: float, source: object
) -> SolvedVideo:
    """Solve `count` uint8 RGB `images` at the tracking size, whose intrinsics are known.

    `unit` is `model.unit`, and `source` names the video in messages.
    """
    video = TrackedVideo(images, count)
    return SolvedVideo(video, lens, estimate_trajectory(video.tracks, lens.intrinsics, unit))


class FootageSolver:
    """Solves a user's `footage`, with the help of their files, any of which may be None.

    The constructor reads those files, so that mistakes show before any work is done.
    """

    def __init__(
        self, footage: Footage, intrinsics: Path | None, poses: Path | None, mask: Path | None
    ) -> None:
        self._footage = footage
        #: The (H, W) at which frames are tracked.
        self.size = tracking_size(footage.size, footage.source)
        self._given = footage.intrinsics(intrinsics)
        self._poses = read_camera_poses(poses) if poses else None
        self.has_intrinsics = self._given is not None
        #: The files that are read, which no result may replace.
        self.files = [*footage.files, *filter(None, [intrinsics, poses, mask])]
        #: Each frame's name and time, once `solve` has read them.
        self.names: list[str] = []
        self.times: list[float] = []

    def solve(self, unit: float, on_read: Callable[[list[str]], None]) -> SolvedVideo:
        """Read, track and solve the video. `unit` is `model.unit`.

        `on_read` gets the frames' names as soon as all are known, and may raise.
        """
        footage = self._footage

        def images() -> Iterator[np.ndarray]:
            for frame in footage.frames(self.size):
                self.names.append(frame.name)
                self.times.append(frame.time)
                yield frame.image

        video = TrackedVideo(images(), footage.count)
        if len(self.names) < 2:
            raise InputError(
                f"{footage.source} has only one frame that can be read. Depth needs several."
            )
        on_read(self.names)
        tracks = video.tracks
        if self._given is None:
            default = default_intrinsics(footage.size) * [1, footage.pixel_aspect_ratio, 1, 1]
            default = Lens(default).resized(footage.size, self.size).intrinsics
            windows = sample_windows(tracks, default)
            lens = Lens(estimate_intrinsics(windows, default, footage.source))
        else:
            lens = Lens(self._given).resized(footage.size, self.size)
        if not self._poses:
            return SolvedVideo(video, lens, estimate_trajectory(tracks, lens.intrinsics, unit))
        poses = np.linalg.inv(poses_at(self._poses, np.array(self.times), bool(footage.damage)))
        check_poses(tracks, lens.intrinsics, poses, self._poses.path)
        return SolvedVideo(video, lens, trajectory_from_poses(tracks, lens.intrinsics, poses), True)
