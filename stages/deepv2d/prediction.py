"""`graphkit predict`: from a folder of frames to depth, a point cloud and poses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit import Arrays, InputError, Model, Outputs
from graphkit.formats.files import list_files
from graphkit.formats.images import IMAGE_SUFFIXES, read_rgb
from graphkit.formats.kitti import pose_text
from graphkit.formats.pictures import colourise
from graphkit.geometry import resize_intrinsics, resize_nearest
from graphkit.stages.deepv2d.clips import fill_holes, resize_image
from graphkit.stages.deepv2d.inference import (
    FAILED,
    Reconstruction,
    motion_signature,
    warn_of_failed_solves,
)
from graphkit.stages.deepv2d.options import DeepV2DConfig, ModelOptions
from graphkit.stages.deepv2d.readers.calibration import read_intrinsics
from graphkit.stages.deepv2d.readers.rgbd import PlainVideo, find_intrinsics
from graphkit.stages.deepv2d.readers.video import read_depth
from graphkit.stages.deepv2d.reprojection import back_project

#: Memory grows with the pairs of frames compared: N - 1, or N(N - 1) in global mode.
_MAX_PAIRS = 256
_GUESSED_FOCAL = 1.2  # image widths
_POSES, _ESTIMATED_INTRINSICS = "poses.txt", "estimated_intrinsics.txt"

#: A clip's frames, and the folder for its results.
_Clip = tuple[list[Path], Path]


@dataclass(frozen=True)
class _Frames:
    """A user's clip at the model's size, and the options under which the model should see it."""

    folder: Path
    images: np.ndarray  # [N, H, W, 3] uint8 RGB
    intrinsics: np.ndarray
    stored_size: tuple[int, int]
    options: ModelOptions


def predict_depth(
    config: DeepV2DConfig, model: Model, inputs: Sequence[Path], output: Path, iterations: int
) -> list[Path]:
    clips, is_global = _clips(inputs, output), config.inference.mode == "global"
    names = ["depth.npy", "depth.png", "points.ply", *["depths.npy"] * is_global]
    outputs = _plan(clips, config.model, names)
    for files, folder in clips:
        frames = _load(files, config.model, config.inference.mode)
        reconstruction = Reconstruction(frames.options, len(files), config.inference.mode)
        given = {"images": frames.images, "intrinsics": frames.intrinsics}
        result = reconstruction.run(model, given, iterations, frames.folder)
        depths = result["depth"].reshape(-1, *config.model.size)
        _write_cameras(outputs, folder, frames, result)
        low, high = np.percentile(depths[0], [1, 99])
        outputs.write_array(folder / "depth.npy", depths[0])
        outputs.write_png(folder / "depth.png", colourise(depths[0], low, high))
        outputs.write(folder / "points.ply", _point_cloud(frames.images, depths, result))
        if is_global:
            outputs.write_array(folder / "depths.npy", depths)
    return outputs.written


def predict_motion(
    config: DeepV2DConfig, model: Model, inputs: Sequence[Path], output: Path
) -> list[Path]:
    clips = _clips(inputs, output)
    outputs = _plan(clips, config.model, [])
    for files, folder in clips:
        frames = _load(files, config.model, "keyframe")
        path = frames.folder / "depth.npy"
        if not path.is_file():
            raise InputError(
                f"{path} does not exist. stage1 finds poses from the keyframe's depth in metres; "
                "for frames alone, predict with a stage2 checkpoint."
            )
        depth = fill_holes(resize_nearest(read_depth(path), config.model.size))
        given = {"images": frames.images, "intrinsics": frames.intrinsics, "depth": depth}
        result = model.run(motion_signature(frames.options, len(files)), given)
        warn_of_failed_solves(int(result[FAILED]), frames.folder)
        _write_cameras(outputs, folder, frames, result)
    return outputs.written


def _plan(clips: Sequence[_Clip], options: ModelOptions, names: Sequence[str]) -> Outputs:
    """Plan each clip's cameras and its files of the given `names`."""
    # Training would read predicted poses in a data set's folder as true ones, and backwards.
    data_sets = [f for _, f in clips if PlainVideo.recognises(f) and (f / "depth").is_dir()]
    inputs = [file for files, _ in clips for file in files]
    outputs = Outputs(inputs, truth=[folder / _POSES for folder in data_sets])
    for files, folder in clips:
        calibrated = options.motion.calibrated and _intrinsics_file(files[0].parent)
        for name in [_POSES, *names, *[_ESTIMATED_INTRINSICS] * (not calibrated)]:
            outputs.plan(folder / name)
    return outputs


def _clips(inputs: Sequence[Path], output: Path) -> list[_Clip]:
    """Loose files make one clip, as ordered."""
    folders = [path for path in inputs if path.is_dir()]
    if not folders:
        return [(list(inputs), output)]
    if stray := [path for path in inputs if path not in folders]:
        raise InputError(f"{stray[0]} is not a folder. Give folders of frames, or only frames.")
    names = [folder.resolve().name for folder in folders]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return [
        (_frames_in(folder), output / name if len(folders) > 1 else output)
        for folder, name in zip(folders, names, strict=True)
    ]


def _frames_in(folder: Path) -> list[Path]:
    inner = [folder / name for name in ("images", "rgb", "color") if (folder / name).is_dir()]
    files = list_files(inner[0] if inner else folder, IMAGE_SUFFIXES)
    # Depth pictures lie among the frames in 7-Scenes, and after predicting into the same folder.
    files = [file for file in files if file.stem.lower().rpartition(".")[2] != "depth"]
    if len(files) < 2:
        raise InputError(f"{folder} holds {len(files)} images. A clip needs at least 2 frames.")
    return files


def _load(files: Sequence[Path], options: ModelOptions, mode: str) -> _Frames:
    folder = files[0].parent
    first = read_rgb(files[0], upright=True)
    _check_count(folder, len(files), options, mode)
    height, width, _ = first.shape
    images = [resize_image(first, options.size)]
    for file in files[1:]:
        image = read_rgb(file, upright=True)
        if image.shape != first.shape:
            raise InputError(
                f"{file} is {image.shape[1]}x{image.shape[0]}, but {files[0].name} is "
                f"{width}x{height}. A clip's frames come from one camera; remove other pictures."
            )
        images.append(resize_image(image, options.size))
    if path := _intrinsics_file(folder):
        stored = read_intrinsics(path)
        if not (0 < stored[2] < width and 0 < stored[3] < height):
            raise InputError(
                f"{path}: the centre {stored[2]:g}, {stored[3]:g} is outside the {width}x{height} "
                "frames. Give 'fx fy cx cy' for the frames as they are stored."
            )
    else:
        stored = np.array([_GUESSED_FOCAL * width, _GUESSED_FOCAL * width, width / 2, height / 2])
        motion = options.motion.model_copy(update={"calibrated": False})
        options = options.model_copy(update={"motion": motion})
    intrinsics = resize_intrinsics(stored, (height, width), options.size).astype(np.float32)
    return _Frames(folder, np.stack(images), intrinsics, (height, width), options)


def _intrinsics_file(folder: Path) -> Path | None:
    """A data set keeps its intrinsics one level above its frames."""
    in_data_set = folder.resolve().name.lower().startswith(("images", "rgb", "color", "seq-"))
    return find_intrinsics(folder, *[folder.resolve().parent] * in_data_set)


def _check_count(folder: Path, count: int, options: ModelOptions, mode: str) -> None:
    if (options.motion.stack_frames or options.stereo.mode == "concat") and count != options.frames:
        raise InputError(
            f"{folder}: found {count} frames, but this model joins exactly {options.frames} on "
            f"the channel axis. Give the keyframe and {options.frames - 1} others."
        )
    most = int(_MAX_PAIRS**0.5) if mode == "global" else _MAX_PAIRS
    if not 2 <= count <= most:
        raise InputError(
            f"{folder}: found {count} frames; {mode} mode takes 2 to {most}. "
            "Give a few frames that show the same scene from different places."
        )


def _write_cameras(outputs: Outputs, folder: Path, frames: _Frames, result: Arrays) -> None:
    outputs.write(folder / _POSES, pose_text(result["poses"]))
    if not frames.options.motion.calibrated:
        stored = resize_intrinsics(result["intrinsics"], frames.options.size, frames.stored_size)
        outputs.write_table(folder / _ESTIMATED_INTRINSICS, stored[None], "%.2f")


def _point_cloud(images: np.ndarray, depths: np.ndarray, result: Arrays) -> bytes:
    """Every depth map's pixels as coloured points in the keyframe's camera, in binary PLY."""
    vertices = np.empty(depths.shape, [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["colour"] = images[: len(depths)]
    for frame, depth in enumerate(depths):
        pose = result["poses"][frame]
        points = back_project(depth, result["intrinsics"])
        vertices["position"][frame] = (points - pose[:3, 3]) @ pose[:3, :3]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {vertices.size}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {colour}" for colour in ("red", "green", "blue")),
        "end_header\n",
    ]
    return "\n".join(header).encode() + vertices.tobytes()
