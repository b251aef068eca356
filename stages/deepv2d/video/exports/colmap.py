"""A COLMAP model in the binary format, written by pycolmap."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from graphkit import Outputs
from graphkit.stages.deepv2d.video.exports.frames import ExportedFrames, image_file
from graphkit.stages.deepv2d.video.meshing.mesh import group_means
from graphkit.stages.deepv2d.video.sparse_points import SparsePoints
from graphkit.stages.deepv2d.video.tracked_video import TrackedVideo

MODEL = Path("sparse", "0")
MODEL_FILES = [
    MODEL / f"{part}.bin" for part in ("cameras", "images", "points3D", "rigs", "frames")
]
#: A model's text form, and the copy of its points that Gaussian splatting makes and then prefers.
RIVAL_FILES = [*(file.with_suffix(".txt") for file in MODEL_FILES), MODEL / "points3D.ply"]
_CAMERA = 1


def write_model(
    outputs: Outputs,
    folder: Path,
    frames: ExportedFrames,
    points: SparsePoints,
    video: TrackedVideo,
) -> None:
    """Write `MODEL_FILES` in `folder`. `points` are those that `frames` of the `video` see."""
    import pycolmap

    model = pycolmap.Reconstruction()
    model.add_camera_with_trivial_rig(_camera(frames))
    pixels = (points.pixels + 0.5) * np.divide(frames.size, video.size)[::-1]
    tracks = [pycolmap.Track() for _ in points.world]
    colours = np.zeros((len(pixels), 3))
    for index, (number, name) in enumerate(zip(frames.numbers, frames.names, strict=True)):
        own, image_id = np.flatnonzero(points.frame == number), index + 1
        image = pycolmap.Image(image_file(name).name, pixels[own], _CAMERA, image_id)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(frames.poses[index, :3]))
        for place, point in enumerate(points.point[own].tolist()):
            tracks[point].add_element(image_id, place)
        columns, rows = np.rint(points.pixels[own]).astype(int).T
        height, width = video.size
        colours[own] = video.image(number)[rows.clip(0, height - 1), columns.clip(0, width - 1)]
    means = np.rint(group_means(points.point, colours)).astype(np.uint8)
    for position, track, colour in zip(points.world, tracks, means, strict=True):
        model.add_point3D(position, track, colour)
    model.update_point_3d_errors()
    # pycolmap writes a whole folder, and would replace whatever it finds there.
    with tempfile.TemporaryDirectory() as staging:
        model.write_binary(staging)
        for file in MODEL_FILES:
            outputs.write(folder / file, Path(staging, file.name).read_bytes())


def _camera(frames: ExportedFrames) -> Any:
    """Return a `pycolmap.Camera` of the simplest model that holds the lens of `frames`."""
    import pycolmap

    distortion = frames.lens.distortion
    if not frames.lens.distorts:
        model, coefficients = "PINHOLE", distortion[:0]
    elif not distortion[4:].any():
        model, coefficients = "OPENCV", distortion[:4]
    else:
        model, coefficients = "FULL_OPENCV", np.pad(distortion, (0, 8 - len(distortion)))
    height, width = frames.size
    parameters = [*frames.intrinsics, *coefficients]
    return pycolmap.Camera(
        camera_id=_CAMERA, model=model, width=width, height=height, params=parameters
    )
