"""`graphkit predict` on a video: from its frames to the files of the result."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphkit import InputError, Model, Outputs, progress, warn
from graphkit.formats.files import list_files
from graphkit.formats.outputs import is_output
from graphkit.stages.deepv2d.data.readers.footage import Footage
from graphkit.stages.deepv2d.data.readers.trajectories import tum_text
from graphkit.stages.deepv2d.data.reprojection import back_project
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.video.cloud import Cloud, ply_bytes
from graphkit.stages.deepv2d.video.depth_files import (
    CONFIDENCE,
    DEPTH,
    USUAL_STEP,
    DepthFiles,
    frame_files,
)
from graphkit.stages.deepv2d.video.depth_maps import DepthMaps
from graphkit.stages.deepv2d.video.solving import FootageSolver, SolvedVideo
from graphkit.stages.deepv2d.video.states import frame_states, tracking_warnings
from graphkit.stages.deepv2d.video.tracking.distances import (
    ASSUMED_DEPTH,
    Distances,
    arbitrary_scale_warning,
)
from graphkit.stages.deepv2d.video.viewer import viewer_page

FRAMES_FORMAT = 1
TRAJECTORY = "trajectory.tum"
_CLOUD, _FRAMES, _VIEWER, _PREVIEW = "points.ply", "frames.json", "viewer.html", "preview.mp4"
_CELLS_PER_DEPTH = 250
_UNTIMED_RATE = 30  # frames a second


class VideoJob:
    """The prediction for one video, into the folder `output`.

    `intrinsics` and `poses` are the user's files, if any. The constructor checks them and the
    output paths, so that mistakes show before any work is done.
    """

    def __init__(
        self, footage: Footage, output: Path, intrinsics: Path | None, poses: Path | None
    ) -> None:
        self._footage, self._output = footage, output
        self._solver = FootageSolver(footage, intrinsics, poses, None)
        self._size = self._solver.size
        self._outputs = Outputs(self._solver.files)
        if (output / "images").is_dir() and (output / "poses.txt").is_file():
            raise InputError(
                f"{output} is a data set, whose depth/ is for true depth. Choose another --output."
            )
        for name in (TRAJECTORY, _CLOUD, _FRAMES, _VIEWER, _PREVIEW):
            self._outputs.plan(output / name)
        self._plan_depth(footage.likely_names())

    def run(self, config: DeepV2DConfig, model: Model) -> list[Path]:
        """Predict and write all results. Return their paths, with the folder `depth` as one."""
        solved = self._solver.solve(config.model.unit, self._plan_depth)
        is_metric = solved.is_metric
        trajectory, source, output = solved.trajectory, self._footage.source, self._output
        maps = DepthMaps(config, model, solved)
        cameras = np.linalg.inv(trajectory.poses)
        self._remove_earlier()
        self._outputs.write(output / TRAJECTORY, tum_text(np.array(self._solver.times), cameras))
        longest = int(np.bincount(trajectory.shot[list(maps.neighbours)], minlength=1).argmax())
        made, cloud, too_far = self._write_depth(solved, maps, longest)
        states = frame_states(solved.video.tracks, trajectory, list(maps.neighbours), made)
        notes = [*solved.notes, *tracking_warnings(source, states, trajectory)]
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
        return [
            output / DEPTH,
            output / CONFIDENCE,
            *(p for p in self._outputs.written if p.parent == output),
        ]

    def _write_depth(
        self, solved: SolvedVideo, maps: DepthMaps, shot: int
    ) -> tuple[Sequence[str], Cloud, bool]:
        """Write every frame's depth file and the preview, and fuse the keyframes of `shot`.

        Returns how each map was made, the point cloud, and whether any depth was clipped.
        """
        trajectory, made = solved.trajectory, []
        views = [distances for distances in trajectory.keyframes.values() if distances]
        near, median = np.median(views or [Distances(1, ASSUMED_DEPTH)], 0)
        cloud = Cloud(median / _CELLS_PER_DEPTH, np.linalg.inv(trajectory.poses[0])[:3, 3])
        seconds = np.subtract(self._solver.times, self._solver.times[0]) / (
            1 if self._footage.is_timed else _UNTIMED_RATE
        )
        with DepthFiles(self._outputs, self._output, self._footage.size, USUAL_STEP) as files:
            files.start(self._output / _PREVIEW, self._size, Distances(near, median))
            for frame in progress(range(len(self._solver.names)), "Finding depth"):
                depth, image = maps[frame], solved.video.image(frame)
                made.append(depth.made)
                files.add(self._solver.names[frame], seconds[frame], image, depth)
                if depth.made == "matched" and trajectory.shot[frame] == shot:
                    view = maps.view(frame)
                    points = back_project(view.depth, view.intrinsics)[view.reliable]
                    world = (points - view.pose[:3, 3]) @ view.pose[:3, :3]
                    cloud.add(world, view.colours[view.reliable])
        return made, cloud, files.were_clipped

    def _report(
        self, solved: SolvedVideo, states: Sequence[dict[str, object]], notes: list[str]
    ) -> bytes:
        """Return the content of frames.json, with the frames' `states` and the warnings `notes`."""
        footage = self._footage
        intrinsics = solved.lens.resized(self._size, footage.size).intrinsics
        frames = zip(
            self._solver.names, np.round(self._solver.times, 6).tolist(), states, strict=True
        )
        report = {
            "format": FRAMES_FORMAT,
            "source": str(footage.source),
            "height": footage.size[0],
            "width": footage.size[1],
            "intrinsics": intrinsics.round(3).tolist(),
            "intrinsics_estimated": not self._solver.has_intrinsics,
            "scale": "metric" if solved.is_metric else "arbitrary",
            "truncated": footage.damage is not None,
            "warnings": notes,
            "frames": [{"name": name, "time": time, **state} for name, time, state in frames],
        }
        return json.dumps(report, indent=1).encode() + b"\n"

    def _plan_depth(self, names: Sequence[str]) -> None:
        for name in names:
            for file in frame_files(self._output, name):
                self._outputs.plan(file)

    def _remove_earlier(self) -> None:
        """Delete an earlier run's results, which could otherwise pass for this video's."""
        folders = [self._output / DEPTH, self._output / CONFIDENCE]
        earlier = [f for folder in folders if folder.is_dir() for f in list_files(folder, [".png"])]
        earlier += [self._output / name for name in (_FRAMES, _CLOUD, _VIEWER, _PREVIEW)]
        for file in set(earlier) - set(self._footage.files):
            if is_output(file):
                file.unlink()
