"""`graphkit predict` on a video: from its frames to the files of the result."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphkit import InputError, Model, Outputs, progress, warn
from graphkit.stages.deepv2d.data.readers.footage import Footage
from graphkit.stages.deepv2d.data.readers.trajectories import tum_text
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.video.cloud import Cloud, ply_bytes, world_points
from graphkit.stages.deepv2d.video.depth.maps import DepthMaps
from graphkit.stages.deepv2d.video.depth_files import (
    CONFIDENCE,
    DEPTH,
    LARGEST_VALUE,
    USUAL_STEP,
    DepthFiles,
    depth_step,
    frame_files,
)
from graphkit.stages.deepv2d.video.earlier_results import files_read, remove_results
from graphkit.stages.deepv2d.video.exports.exporter import FORMAT_FILES, Exporter
from graphkit.stages.deepv2d.video.exports.frames import IMAGES, MASKS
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
_RESULTS = (TRAJECTORY, _CLOUD, _FRAMES, _VIEWER, _PREVIEW)
#: The foreground reaches this many times the near depth. Beyond it, the cloud grows coarser.
_FOREGROUND = 4
#: How many of the cloud's cells, and of the mesh's voxels, make up the foreground's typical depth.
_CELLS_PER_DEPTH, _VOXELS_PER_DEPTH = 250, 140
_UNTIMED_RATE = 30  # frames a second


class VideoJob:
    """The prediction for one video, into the folder `output`.

    `intrinsics`, `poses` and `mask` are the user's paths, if any, and `formats` the names of the
    exports. The constructor checks them and the output paths, so that mistakes show before any work
    is done.
    """

    def __init__(
        self,
        footage: Footage,
        output: Path,
        intrinsics: Path | None,
        poses: Path | None,
        mask: Path | None = None,
        formats: Sequence[str] = (),
    ) -> None:
        self._footage, self._output, self._poses, self._mask = footage, output, poses, mask
        self._solver = FootageSolver(footage, intrinsics, poses, mask)
        self._inputs = files_read([*self._solver.files, *filter(None, [intrinsics, poses, mask])])
        self._outputs = Outputs(self._inputs)
        if (output / "images").is_dir() and (output / "poses.txt").is_file():
            raise InputError(
                f"{output} is a data set, whose depth/ is for true depth. Choose another --output."
            )
        for name in _RESULTS:
            self._outputs.plan(output / name)
        self._exporter = Exporter(self._outputs, output, footage, formats)
        self._plan_frames(footage.likely_names())

    def run(self, config: DeepV2DConfig, model: Model) -> list[Path]:
        """Predict and write all results. Return their paths, with each folder among them as one."""
        solved = self._solver.solve(config.model.unit, self._plan_frames)
        trajectory, output, exporter = solved.trajectory, self._output, self._exporter
        maps = DepthMaps(config, model, solved)
        shot = int(np.bincount(trajectory.shot[list(maps.neighbours)], minlength=1).argmax())
        exported = exporter.choose(solved, self._solver.names, shot)
        known = [each for each in trajectory.keyframes.values() if each]
        distances = Distances(*np.median(known or [Distances(1, ASSUMED_DEPTH)], 0).tolist())
        step = depth_step(distances, solved.is_metric)

        self._remove_earlier()
        cameras = np.linalg.inv(trajectory.poses)
        self._outputs.write(output / TRAJECTORY, tum_text(np.array(self._solver.times), cameras))
        made, cloud, too_far = self._write_depth(solved, maps, shot, distances, step)
        points, colours = cloud.points()
        self._outputs.write(output / _CLOUD, ply_bytes(points, colours))
        if exported:
            exporter.write_cameras(solved, exported, _CLOUD if len(points) else None)
        mesh = exporter.write_mesh(solved, _foreground_depth(distances) / _VOXELS_PER_DEPTH)

        states = frame_states(solved.video.tracks, trajectory, list(maps.neighbours), made)
        notes = self._notes(solved, states)
        notes += self._scale_notes(solved.is_metric, config.model.unit, step, too_far)
        notes += exporter.notes
        shown = (trajectory.shot == shot) & ~trajectory.lost
        page = viewer_page(
            _title(self._footage.source),
            notes,
            (points, colours),
            cameras[shown] if shown.any() else cameras,
            np.divide(self._solver.size[::-1], 2 * solved.lens.intrinsics[:2]),
            mesh,
        )
        self._outputs.write(output / _VIEWER, page)
        self._outputs.write(output / _FRAMES, self._report(solved, states, notes, step))
        for note in notes:
            warn(note)
        written = (output / path.relative_to(output).parts[0] for path in self._outputs.written)
        return list(dict.fromkeys(written))

    def _write_depth(
        self, solved: SolvedVideo, maps: DepthMaps, shot: int, distances: Distances, step: float
    ) -> tuple[Sequence[str], Cloud, bool]:
        """Write every frame's files and the preview, and fuse the keyframes of `shot`.

        `distances` are those of a typical view, and `step` is the unit of the depth files. Returns
        how each map was made, the point cloud, and whether any depth was clipped.
        """
        trajectory, names, made = solved.trajectory, self._solver.names, []
        start = np.linalg.inv(trajectory.poses[0])[:3, 3]
        cloud = Cloud(_foreground_depth(distances) / _CELLS_PER_DEPTH, start)
        seconds = np.subtract(self._solver.times, self._solver.times[0]) / (
            1 if self._footage.is_timed else _UNTIMED_RATE
        )
        with DepthFiles(self._outputs, self._output, self._footage.size, step) as files:
            files.start(self._output / _PREVIEW, self._solver.size, distances)
            for frame in progress(range(len(names)), "Finding depth"):
                depth, image = maps[frame], solved.video.image(frame)
                made.append(depth.made)
                files.add(names[frame], seconds[frame], image, depth)
                if depth.made == "matched" and trajectory.shot[frame] == shot:
                    view = maps.view(frame)
                    beyond = view.depth[view.reliable] / (_FOREGROUND * distances.near)
                    # The cells grow as the error of depth does, with its square.
                    cloud.add(world_points(view), view.colours[view.reliable], beyond**2)
                    self._exporter.add_view(frame, view)
        return made, cloud, files.were_clipped

    def _notes(self, solved: SolvedVideo, states: Sequence[dict[str, object]]) -> list[str]:
        """Return the warnings about reading and tracking the video."""
        source = self._footage.source
        notes = [*solved.notes, *tracking_warnings(source, states, solved.trajectory)]
        if damage := self._footage.damage:
            notes.insert(
                0,
                f"{source} {damage}. The results are for the {len(states)} frames that were read.",
            )
        return notes

    def _scale_notes(self, is_metric: bool, unit: float, step: float, too_far: bool) -> list[str]:
        """Return the warnings about lengths. `unit` is `model.unit`, `step` the files' unit."""
        source, notes = self._footage.source, []
        if too_far:
            largest = f"{LARGEST_VALUE * step:g} {'m' if is_metric else 'units'}"
            notes.append(
                f"Some depths in {source} exceed the {largest} that a depth file can hold, "
                "and are stored as that."
            )
        if not is_metric and self._poses:
            notes.append(
                f"The scale for {source} is that of {self._poses}, which is arbitrary: the path "
                "and the depth are in the poses' unit."
            )
        elif not is_metric:
            notes.append(arbitrary_scale_warning(source, unit) + " Give --poses for a true scale.")
        if step != USUAL_STEP:
            notes.append(
                f"Thousandths of the path's unit do not suit the 16 bits of a depth file, so "
                f"multiply its values by {step:g} instead, which is `depth_step` in {_FRAMES}."
                + f" Check that {self._poses} is in metres."
                * is_metric
            )
        return notes

    def _report(
        self,
        solved: SolvedVideo,
        states: Sequence[dict[str, object]],
        notes: list[str],
        step: float,
    ) -> bytes:
        """Return the content of frames.json, with the frames' `states` and the warnings `notes`."""
        footage = self._footage
        lens = solved.lens.resized(self._solver.size, footage.size)
        frames = zip(
            self._solver.names, np.round(self._solver.times, 6).tolist(), states, strict=True
        )
        report = {
            "format": FRAMES_FORMAT,
            "source": str(footage.source),
            "height": footage.size[0],
            "width": footage.size[1],
            "intrinsics": lens.intrinsics.round(3).tolist(),
            "distortion": lens.distortion.round(8).tolist() if lens.distorts else [0, 0, 0, 0],
            "intrinsics_estimated": not self._solver.has_intrinsics,
            "scale": "metric" if solved.is_metric else "arbitrary",
            "depth_step": step,
            "truncated": footage.damage is not None,
            "warnings": notes,
            "frames": [{"name": name, "time": time, **state} for name, time, state in frames],
        }
        return json.dumps(report, indent=1).encode() + b"\n"

    def _plan_frames(self, names: Sequence[str]) -> None:
        self._exporter.plan_frames(names, with_masks=self._mask is not None)
        for name in names:
            for file in frame_files(self._output, name):
                self._outputs.plan(file)

    def _remove_earlier(self) -> None:
        """Remove an earlier run's results, but all that belongs to an export that is being read."""
        files, folders = list(map(Path, _RESULTS)), [DEPTH, CONFIDENCE]
        inputs = {path.resolve() for path in self._inputs}
        unread = [
            own
            for own in FORMAT_FILES.values()
            if inputs.isdisjoint((self._output / file).resolve() for file in own)
        ]
        files += [file for own in unread for file in own]
        if len(unread) == len(FORMAT_FILES):
            folders += [IMAGES, MASKS]
        remove_results(self._output, files, folders, self._inputs)


def _foreground_depth(distances: Distances) -> float:
    """Return the depth that sets the fineness of the cloud and the mesh.

    On a drive, the median lies far beyond the things that are seen well.
    """
    return min(distances.median, _FOREGROUND * distances.near)


def _title(source: Path) -> str:
    """Return a video's name: that of its file, or of the folder that tells its frames apart."""
    path = source.resolve() if source.is_dir() else source
    is_generic = path.is_dir() and path.name.lower() in ("images", "rgb", "color")
    return path.parent.name if is_generic else path.name
