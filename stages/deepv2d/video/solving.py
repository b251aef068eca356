"""From a user's footage and files to the camera's lens and path."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit import InputError
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.readers.footage import Footage
from graphkit.stages.deepv2d.data.readers.given_lens import lens_files
from graphkit.stages.deepv2d.data.readers.given_poses import GivenPoses, read_given_poses
from graphkit.stages.deepv2d.data.readers.masks import Masks
from graphkit.stages.deepv2d.video.mapping.adjustment import Unknowns
from graphkit.stages.deepv2d.video.mapping.assembly import build_map
from graphkit.stages.deepv2d.video.mapping.groups import lens_from_windows
from graphkit.stages.deepv2d.video.mapping.trajectory import (
    Trajectory,
    trajectory_from_map,
    trajectory_from_poses,
)
from graphkit.stages.deepv2d.video.pose_check import checked_cameras
from graphkit.stages.deepv2d.video.tracked_video import StoredFrames, TrackedVideo
from graphkit.stages.deepv2d.video.tracking.distances import ASSUMED_DEPTH
from graphkit.stages.deepv2d.video.tracking.features import tracking_size
from graphkit.stages.deepv2d.video.tracking.focal import (
    FocalEstimate,
    best_intrinsics,
    default_intrinsics,
    sample_windows,
    unknown_focal_warning,
)
from graphkit.stages.deepv2d.video.tracking.initialisation import SAME_ROTATION
from graphkit.stages.deepv2d.video.tracking.tracker import MIN_FEATURES
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks

_NOTABLE_SHARE = 0.01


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


def solve_frames(images: Iterator[np.ndarray], count: int, lens: Lens, unit: float) -> SolvedVideo:
    """Solve `count` uint8 RGB `images` at the tracking size, whose intrinsics are known.

    `unit` is `model.unit`.
    """
    video = TrackedVideo(StoredFrames(images, count))
    return _from_images(video, lens, Unknowns(distortion=not len(lens.distortion)), unit)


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
        self._poses = read_given_poses(poses) if poses else None
        intrinsics = intrinsics or (self._poses.lens_file if self._poses else None)
        self._given = footage.lens(intrinsics)
        self._masks = Masks(mask, footage) if mask else None
        self.has_intrinsics = self._given is not None
        #: The files that are read, which no result may replace.
        self.files = [*footage.files, *(lens_files(intrinsics) if intrinsics else [])]
        for given in filter(None, [self._poses, self._masks]):
            self.files += given.files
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

        frames = StoredFrames(images(), footage.count)
        if len(self.names) < 2:
            raise InputError(
                f"{footage.source} has only one frame that can be read. Depth needs several."
            )
        on_read(self.names)
        masked = self._masks.left_out(self.names, self.size) if self._masks else None
        cameras = None
        if self._poses:
            cameras = self._poses.cameras(self.names, self.times, bool(footage.damage))
        video = TrackedVideo(frames, masked)
        usual = default_intrinsics(footage.size) * [1, footage.pixel_aspect_ratio, 1, 1]
        lens = (self._given or Lens(usual)).resized(footage.size, self.size)
        unknowns = Unknowns(self._given is None, not len(lens.distortion))
        focal = FocalEstimate(None)
        if unknowns.intrinsics:
            focal = best_intrinsics(sample_windows(LensTracks(video.tracks, lens)))
        start = lens if focal.intrinsics is None else Lens(focal.intrinsics)
        notes = _fixed_part_notes(video, footage.source)
        if self._poses and cameras is not None:
            solved = _with_poses(video, start, unknowns, cameras, self._poses)
        elif focal.turn_spread > SAME_ROTATION:
            note = (
                f"The motion in {footage.source} does not show the focal length, and how far the "
                "camera turns depends on it. Give --intrinsics, or film a longer stretch."
            )
            return SolvedVideo(video, lens, Trajectory.unknown(len(frames)), notes=(*notes, note))
        else:
            solved = _from_images(video, start, unknowns, unit)
        if unknowns.intrinsics and (solved.lens.intrinsics == lens.intrinsics).all():
            notes.append(unknown_focal_warning(footage.source))
        return replace(solved, notes=(*notes, *solved.notes))


def _from_images(video: TrackedVideo, lens: Lens, unknowns: Unknowns, unit: float) -> SolvedVideo:
    """Solve the path, and the `unknowns` of `lens`. `unit` is `model.unit`."""
    if not video.tracks.shots:
        return SolvedVideo(video, lens, Trajectory.unknown(len(video.tracks)))
    tracks = LensTracks(video.tracks, lens)
    solved = build_map(tracks, video.tracking_image, unknowns, ASSUMED_DEPTH * unit)
    return SolvedVideo(video, solved.tracks.lens, trajectory_from_map(solved))


def _with_poses(
    video: TrackedVideo, lens: Lens, unknowns: Unknowns, cameras: np.ndarray, given: GivenPoses
) -> SolvedVideo:
    """Check the camera-to-world `cameras` [F, 4, 4] of `given`, and take them as the path."""
    lens = lens_from_windows(LensTracks(video.tracks, lens), unknowns)
    tracks = LensTracks(video.tracks, lens)
    # Files round their rotations, which far from the origin would move the cameras by much.
    cameras, known = cameras.copy(), ~np.isnan(cameras).any((1, 2))
    cameras[known, :3, :3] = Rotation.from_matrix(cameras[known, :3, :3]).as_matrix()
    cameras, notes = checked_cameras(tracks, cameras, given.path)

    def has_texture(frame: int) -> bool:
        return len(video.tracking_image(frame).features().pixels) >= MIN_FEATURES

    trajectory = trajectory_from_poses(tracks, np.linalg.inv(cameras), has_texture)
    return SolvedVideo(video, lens, trajectory, given.is_metric, tuple(notes))


def _fixed_part_notes(video: TrackedVideo, source: object) -> list[str]:
    if (share := video.fixed.mean()) < _NOTABLE_SHARE:
        return []
    return [
        f"{share:.0%} of the picture in {source} stays in place while the rest changes, as black "
        "bars, a logo or something on the camera do. It is left out, and has no depth."
    ]
