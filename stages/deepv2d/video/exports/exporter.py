"""Planning and writing the exports that a user has asked for."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphkit import InputError, Outputs
from graphkit.errors import did_you_mean
from graphkit.stages.deepv2d.data.readers.footage import Footage
from graphkit.stages.deepv2d.video.cloud import ply_bytes
from graphkit.stages.deepv2d.video.depth.maps import View
from graphkit.stages.deepv2d.video.exports.colmap import MODEL_FILES, RIVAL_FILES, write_model
from graphkit.stages.deepv2d.video.exports.frames import (
    ExportedFrames,
    choose_frames,
    image_file,
    mask_file,
    write_frames,
)
from graphkit.stages.deepv2d.video.exports.nerfstudio import (
    TRANSFORMS,
    polynomial_lens,
    transforms_json,
)
from graphkit.stages.deepv2d.video.meshing.anchoring import anchored_if_better
from graphkit.stages.deepv2d.video.meshing.mesh import Mesh
from graphkit.stages.deepv2d.video.meshing.mesher import fuse
from graphkit.stages.deepv2d.video.solving import SolvedVideo
from graphkit.stages.deepv2d.video.sparse_points import sparse_points
from graphkit.stages.deepv2d.video.tracking.spool import Spool

MESH = "mesh.ply"
#: Each format's files in the output folder, besides its frames.
FORMAT_FILES = {"colmap": MODEL_FILES, "nerfstudio": [Path(TRANSFORMS)], "mesh": [Path(MESH)]}
_LARGEST_LENS_ERROR = 0.5  # pixels
_STEP_SIDEWAYS = "Step sideways while you film, with something textured in view."


def check_formats(formats: Sequence[str]) -> None:
    """Raise InputError unless all of `formats` are known, and can be written on this machine."""
    for name in formats:
        if name not in FORMAT_FILES:
            raise InputError(
                f"--export has no format {name!r}.{did_you_mean(name, FORMAT_FILES)} "
                f"Give any of {', '.join(FORMAT_FILES)}, divided by commas."
            )
    if "colmap" in formats and not importlib.util.find_spec("pycolmap"):
        raise InputError(
            "--export colmap needs pycolmap, which is not installed, and has no wheel for ARM "
            "Linux. Build it from source, or use --export nerfstudio."
        )


class Exporter:
    """Writes `formats`, which may be none, for `footage` into `folder`.

    The constructor plans the files whose names are fixed. Give `add_view` each keyframe of the main
    shot in order, and then call `write_cameras` and `write_mesh`.
    """

    def __init__(
        self, outputs: Outputs, folder: Path, footage: Footage, formats: Sequence[str]
    ) -> None:
        self._outputs, self._folder, self._footage = outputs, folder, footage
        self._formats = formats
        self._camera_formats = [name for name in formats if name != "mesh"]
        self._keyframes: list[int] = []
        self._views: Spool[View] = Spool()
        #: What the user should know about the exports.
        self.notes: list[str] = []
        if self._camera_formats:
            self._require_own_folder()
        for name in formats:
            for file in FORMAT_FILES[name]:
                outputs.plan(folder / file)

    def plan_frames(self, names: Sequence[str], with_masks: bool) -> None:
        """Check that the frames `names` can be written, and `with_masks` their masks too."""
        for name in names if self._camera_formats else ():
            self._outputs.plan(self._folder / image_file(name))
            if with_masks:
                self._outputs.plan(self._folder / mask_file(name))

    def choose(self, solved: SolvedVideo, names: Sequence[str], shot: int) -> ExportedFrames | None:
        """Choose and plan the frames of `shot` to export. `names` are those of all frames.

        Returns None if no format has frames.
        """
        if not self._camera_formats:
            return None
        trajectory, size = solved.trajectory, self._footage.size
        placed = np.flatnonzero((trajectory.shot == shot) & ~trajectory.lost).tolist()
        numbers = choose_frames(placed, trajectory.keyframes)
        frames = ExportedFrames(
            numbers,
            [names[number] for number in numbers],
            trajectory.poses[numbers],
            size,
            solved.lens.resized(solved.video.size, size),
            has_masks=any(solved.video.left_out(number).any() for number in numbers),
        )
        self.plan_frames(frames.names, frames.has_masks)
        return frames

    def add_view(self, keyframe: int, view: View) -> None:
        """Note that `keyframe` has depth, and keep its `view` if there is to be a mesh."""
        self._keyframes.append(keyframe)
        if "mesh" in self._formats:
            self._views.append(view)

    def write_cameras(self, solved: SolvedVideo, frames: ExportedFrames, cloud: str | None) -> None:
        """Write `frames` and the formats that describe them. `cloud` names the cloud's file."""
        points = sparse_points(solved, frames.numbers) if self._keyframes else None
        if points is None or not len(points.world):
            self.notes.append(
                f"Nothing is exported for {' or '.join(self._camera_formats)}, because "
                f"{self._footage.source} has too little parallax to place any point. "
                + _STEP_SIDEWAYS
            )
            return
        write_frames(self._outputs, self._folder, self._footage, solved, frames)
        if "colmap" in self._formats:
            write_model(self._outputs, self._folder, frames, points, solved.video)
        if "nerfstudio" in self._formats:
            self._outputs.write(self._folder / TRANSFORMS, transforms_json(frames, cloud))
            if (error := polynomial_lens(frames.lens, frames.size)[1]) > _LARGEST_LENS_ERROR:
                self.notes.append(
                    f"nerfstudio has no k4 to k6, so the lens in {TRANSFORMS} is off by up to "
                    f"{error:.1f} pixels. --export colmap keeps the whole lens."
                )

    def write_mesh(self, solved: SolvedVideo, side: float) -> Mesh | None:
        """Write and return the mesh, if it is wanted and there is one. `side` is its detail."""
        if "mesh" not in self._formats:
            return None
        views = self._views
        if self._keyframes:
            points = sparse_points(solved, self._keyframes)
            views = anchored_if_better(views, self._keyframes, points, solved.trajectory.poses)
        mesh = fuse(views, side)
        if not len(mesh.faces):
            self.notes.append(
                f"There is no {MESH}, because {self._footage.source} gives too little reliable "
                f"depth for a surface. {_STEP_SIDEWAYS}"
            )
            return None
        self._outputs.write(self._folder / MESH, ply_bytes(*mesh))
        return mesh

    def _require_own_folder(self) -> None:
        """Raise InputError if the exports would be mixed up with the user's frames or model."""
        source, folder = self._footage.source.resolve(), self._folder.resolve()
        is_inner = source.parent == folder and source.name in ("images", "rgb", "color")
        if source.is_dir() and (source == folder or is_inner):
            raise InputError(
                f"{self._folder} holds the input frames, and those exported to its images/ would "
                "be taken for them. Choose another --output."
            )
        for file in RIVAL_FILES if "colmap" in self._formats else ():
            if (self._folder / file).exists():
                raise InputError(
                    f"{self._folder / file} belongs to an earlier model, and would be taken for "
                    "part of the new one. Move it away, or choose another --output."
                )
