"""`graphkit predict` on a video: from its frames to the files of the result."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit import InputError, Model, Outputs, progress, warn
from graphkit.formats.files import list_files
from graphkit.formats.outputs import is_output
from graphkit.geometry import resize_intrinsics
from graphkit.stages.deepv2d.data.clips import resize_image
from graphkit.stages.deepv2d.data.readers.footage import Footage
from graphkit.stages.deepv2d.data.readers.trajectories import poses_at, read_camera_poses, tum_text
from graphkit.stages.deepv2d.data.reprojection import back_project
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.video.cloud import Cloud, ply_bytes
from graphkit.stages.deepv2d.video.depth_files import DepthFiles
from graphkit.stages.deepv2d.video.depth_maps import DepthMaps
from graphkit.stages.deepv2d.video.pose_check import check_poses
from graphkit.stages.deepv2d.video.states import frame_states, tracking_warnings
from graphkit.stages.deepv2d.video.tracked_video import TrackedVideo
from graphkit.stages.deepv2d.video.tracking.distances import (
    ASSUMED_DEPTH,
    Distances,
    arbitrary_scale_warning,
)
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
from graphkit.stages.deepv2d.video.viewer import viewer_page

FRAMES_FORMAT = 1
TRAJECTORY = "trajectory.tum"
_CLOUD, _FRAMES, _VIEWER, _PREVIEW = "points.ply", "frames.json", "viewer.html", "preview.mp4"
_CELLS_PER_DEPTH = 250
_UNTIMED_RATE = 30  # frames a second


@dataclass(frozen=True)
class _Solved:
    """A video whose cameras are known. `intrinsics` are at the working size."""

    names: list[str]
    times: np.ndarray
    video: TrackedVideo
    intrinsics: np.ndarray
    trajectory: Trajectory


class VideoJob:
    """The prediction for one video, into the folder `output`.

    `intrinsics` and `poses` are the user's files, if any. The constructor checks them and the
    output paths, so that mistakes show before any work is done.
    """

    def __init__(
        self, footage: Footage, output: Path, intrinsics: Path | None, poses: Path | None
    ) -> None:
        self._footage, self._output = footage, output
        self._size = tracking_size(footage.size, footage.source)
        self._given = footage.intrinsics(intrinsics)
        self._poses = read_camera_poses(poses) if poses else None
        self._outputs = Outputs([*footage.files, *filter(None, [intrinsics, poses])])
        if (output / "images").is_dir() and (output / "poses.txt").is_file():
            raise InputError(
                f"{output} is a data set, whose depth/ is for true depth. Choose another --output."
            )
        for name in (TRAJECTORY, _CLOUD, _FRAMES, _VIEWER, _PREVIEW):
            self._outputs.plan(output / name)
        self._plan_depth(footage.likely_names())

    def run(self, config: DeepV2DConfig, model: Model) -> list[Path]:
        """Predict and write all results. Return their paths, with the folder `depth` as one."""
        solved, is_metric = self._solve(config.model.unit), self._poses is not None
        trajectory, source, output = solved.trajectory, self._footage.source, self._output
        maps = DepthMaps(config, model, solved.video, trajectory, solved.intrinsics, is_metric)
        cameras = np.linalg.inv(trajectory.poses)
        self._remove_earlier()
        self._outputs.write(output / TRAJECTORY, tum_text(solved.times, cameras))
        longest = int(np.bincount(trajectory.shot[list(maps.neighbours)], minlength=1).argmax())
        made, cloud, too_far = self._write_depth(solved, maps, longest)
        states = frame_states(solved.video.tracks, trajectory, list(maps.neighbours), made)
        notes = list(tracking_warnings(source, states, trajectory, is_metric))
        if damage := self._footage.damage:
            notes.insert(
                0, f"{source} {damage}. The results are for the {len(made)} frames that were read."
            )
        if too_far:
            notes.append(
                f"Some depths in {source} exceed the 65.535 m that a depth file can hold, "
                "and are stored as that."
            )
        if not is_metric:
            notes.append(
                arbitrary_scale_warning(source, config.model.unit) + " Give --poses for metres."
            )
        points = cloud.points()
        self._outputs.write(output / _CLOUD, ply_bytes(*points))
        page = viewer_page(source.name, notes, *points, cameras[trajectory.shot == longest])
        self._outputs.write(output / _VIEWER, page)
        self._outputs.write(output / _FRAMES, self._report(solved, states, notes))
        for note in notes:
            warn(note)
        return [output / "depth", *(p for p in self._outputs.written if p.parent == output)]

    def _solve(self, unit: float) -> _Solved:
        """Read and track the video, and find its intrinsics and poses. `unit` is `model.unit`."""
        footage, names, times = self._footage, [], []

        def images() -> Iterator[np.ndarray]:
            for frame in footage.frames(self._size):
                names.append(frame.name)
                times.append(frame.time)
                yield frame.image

        video = TrackedVideo(images(), footage.count)
        if len(names) < 2:
            raise InputError(
                f"{footage.source} has only one frame that can be read. Depth needs several."
            )
        self._plan_depth(names)
        tracks, poses = video.tracks, None
        if self._poses:
            poses = np.linalg.inv(poses_at(self._poses, np.array(times), bool(footage.damage)))
        if self._given is None:
            default = default_intrinsics(footage.size) * [1, footage.pixel_aspect_ratio, 1, 1]
            default = resize_intrinsics(default, footage.size, self._size)
            # From the frames alone, so that wrong poses cannot bend it to fit them.
            intrinsics = estimate_intrinsics(
                sample_windows(tracks, default), default, footage.source
            )
        else:
            intrinsics = resize_intrinsics(self._given, footage.size, self._size)
        if self._poses and poses is not None:
            check_poses(tracks, intrinsics, poses, self._poses.path)
            trajectory = trajectory_from_poses(tracks, intrinsics, poses)
        else:
            trajectory = estimate_trajectory(tracks, intrinsics, unit)
        return _Solved(names, np.array(times), video, intrinsics, trajectory)

    def _write_depth(
        self, solved: _Solved, maps: DepthMaps, shot: int
    ) -> tuple[Sequence[str], Cloud, bool]:
        """Write every frame's depth file and the preview, and fuse the keyframes of `shot`.

        Returns how each map was made, the point cloud, and whether any depth was clipped.
        """
        trajectory, made = solved.trajectory, []
        views = [distances for distances in trajectory.keyframes.values() if distances]
        near, median = np.median(views or [Distances(1, ASSUMED_DEPTH)], 0)
        cloud = Cloud(median / _CELLS_PER_DEPTH, np.linalg.inv(trajectory.poses[0])[:3, 3])
        seconds = (solved.times - solved.times[0]) / (
            1 if self._footage.is_timed else _UNTIMED_RATE
        )
        with DepthFiles(self._outputs, self._footage.size) as files:
            files.start(self._output / _PREVIEW, self._size, Distances(near, median))
            for frame in progress(range(len(solved.names)), "Finding depth"):
                depth, image = maps[frame], solved.video.image(frame)
                made.append(depth.made)
                files.add(self._depth_file(solved.names[frame]), seconds[frame], image, depth)
                if depth.made == "matched" and trajectory.shot[frame] == shot:
                    kept, pose = maps.reliable_pixels(frame), trajectory.poses[frame]
                    points = back_project(depth.values, maps.intrinsics)[kept]
                    cloud.add(
                        (points - pose[:3, 3]) @ pose[:3, :3], resize_image(image, maps.size)[kept]
                    )
        return made, cloud, files.were_clipped

    def _report(
        self, solved: _Solved, states: Sequence[dict[str, object]], notes: list[str]
    ) -> bytes:
        """Return the content of frames.json, with the frames' `states` and the warnings `notes`."""
        footage = self._footage
        intrinsics = resize_intrinsics(solved.intrinsics, self._size, footage.size)
        frames = zip(solved.names, solved.times.round(6).tolist(), states, strict=True)
        report = {
            "format": FRAMES_FORMAT,
            "source": str(footage.source),
            "height": footage.size[0],
            "width": footage.size[1],
            "intrinsics": intrinsics.round(3).tolist(),
            "intrinsics_estimated": self._given is None,
            "scale": "metric" if self._poses else "arbitrary",
            "truncated": footage.damage is not None,
            "warnings": notes,
            "frames": [{"name": name, "time": time, **state} for name, time, state in frames],
        }
        return json.dumps(report, indent=1).encode() + b"\n"

    def _depth_file(self, name: str) -> Path:
        return self._output / "depth" / f"{name}.png"

    def _plan_depth(self, names: Sequence[str]) -> None:
        for name in names:
            self._outputs.plan(self._depth_file(name))

    def _remove_earlier(self) -> None:
        """Delete an earlier run's results, which could otherwise pass for this video's."""
        folder = self._output / "depth"
        earlier = list_files(folder, [".png"]) if folder.is_dir() else []
        earlier += [self._output / name for name in (_FRAMES, _CLOUD, _VIEWER, _PREVIEW)]
        for file in set(earlier) - set(self._footage.files):
            if is_output(file):
                file.unlink()
