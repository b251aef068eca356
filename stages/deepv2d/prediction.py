"""`graphkit predict`: from a folder of frames to depth, a point cloud and poses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit import Arrays, InputError, Model, Outputs, warn
from graphkit.errors import name_some
from graphkit.formats.kitti import pose_text
from graphkit.formats.pictures import colourise
from graphkit.geometry import resize_intrinsics, resize_nearest
from graphkit.stages.deepv2d.clips import fill_holes, resize_image
from graphkit.stages.deepv2d.inference import (
    FAILED,
    Reconstruction,
    check_count,
    motion_signature,
    warn_of_failed_solves,
)
from graphkit.stages.deepv2d.options import DeepV2DConfig, ModelOptions
from graphkit.stages.deepv2d.readers.footage import Pictures, pictures_in, read_like
from graphkit.stages.deepv2d.readers.rgbd import PlainVideo
from graphkit.stages.deepv2d.readers.trajectories import tum_text
from graphkit.stages.deepv2d.readers.video import read_depth
from graphkit.stages.deepv2d.reprojection import back_project
from graphkit.stages.deepv2d.sequence.cloud import ply_bytes
from graphkit.stages.deepv2d.sequence.inputs import result_folders
from graphkit.stages.deepv2d.sequence.prediction import TRAJECTORY
from graphkit.stages.deepv2d.tracked_clip import track_clip
from graphkit.stages.deepv2d.tracking.distances import arbitrary_scale
from graphkit.stages.deepv2d.tracking.features import tracking_size
from graphkit.stages.deepv2d.tracking.focal import usual_intrinsics

_GUESSED_FOCAL = 1.2  # image widths
_POSES, _ESTIMATED_INTRINSICS = "poses.txt", "estimated_intrinsics.txt"
_LONG_CLIP = 16  # frames
_SQUASHED = 1.4  # the factor by which a frame's shape may differ from the model's unremarked

#: A clip's frames, and the folder for its results.
_Clip = tuple[list[Path], Path]


@dataclass(frozen=True)
class _Frames:
    """A user's resized clip, and the options under which the model should see it."""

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
        frames = _load(files, config, config.inference.mode)
        if config.is_given_poses:
            result = _tracked(config, model, frames, files)
        else:
            reconstruction = Reconstruction(frames.options, len(files), config.inference.mode)
            given = {"images": frames.images, "intrinsics": frames.intrinsics}
            result = reconstruction.run(model, given, iterations, frames.folder)
        depths = result["depth"].reshape(-1, *frames.images.shape[1:3])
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
        frames = _load(files, config, "keyframe")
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
        calibrated = options.motion.calibrated and Pictures(files).own_intrinsics()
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
    return list(zip(map(pictures_in, folders), result_folders(folders, output), strict=True))


def _load(files: Sequence[Path], config: DeepV2DConfig, mode: str) -> _Frames:
    pictures, options = Pictures(files), config.model
    folder, (height, width) = pictures.source, pictures.size
    check_count(folder, len(files), options, "similarity" if config.is_given_poses else mode)
    if len(files) > _LONG_CLIP:
        warn(
            f"{folder}: all {len(files)} frames are compared with the first, for one depth map. "
            "If they are a video, add --sequence."
        )
    size = tracking_size(pictures.size, folder) if config.is_given_poses else options.size
    if abs(np.log(width / height * size[0] / size[1])) > np.log(_SQUASHED):
        warn(
            f"{folder}: the {width}x{height} frames are squashed to the model's "
            f"{size[1]}x{size[0]}. Crop them to that shape, or add --sequence, which keeps theirs."
        )
    images = np.stack(
        [resize_image(read_like(file, files[0], pictures.size), size) for file in files]
    )
    if (stored := pictures.intrinsics()) is None:
        stored = np.array([_GUESSED_FOCAL * width, _GUESSED_FOCAL * width, width / 2, height / 2])
        stored = usual_intrinsics(pictures.size) if config.is_given_poses else stored
        motion = options.motion.model_copy(update={"calibrated": False})
        options = options.model_copy(update={"motion": motion})
    intrinsics = resize_intrinsics(stored, pictures.size, size).astype(np.float32)
    return _Frames(folder, images, intrinsics, pictures.size, options)


def _tracked(config: DeepV2DConfig, model: Model, frames: _Frames, files: Sequence[Path]) -> Arrays:
    folder, is_calibrated = frames.folder, frames.options.motion.calibrated
    clip = track_clip(
        config, model, frames.images, frames.intrinsics, None if is_calibrated else folder
    )
    if clip.unplaced:
        warn(
            f"{folder}: {name_some(files[frame].name for frame in clip.unplaced)} could not be "
            f"matched with {files[0].name}. Such a frame is left out, at the keyframe's pose."
        )
    if not clip.has_parallax:
        warn(
            f"{folder} has too little parallax, so its depth is a guess. Step sideways as you film."
        )
    warn(arbitrary_scale(folder, config.model.unit))
    return clip.result


def _write_cameras(outputs: Outputs, folder: Path, frames: _Frames, result: Arrays) -> None:
    poses = result["poses"].astype(np.float64)
    outputs.write(folder / _POSES, pose_text(result["poses"]))
    if _may_write(outputs, folder / TRAJECTORY):
        outputs.write(folder / TRAJECTORY, tum_text(np.arange(len(poses)), np.linalg.inv(poses)))
    if not frames.options.motion.calibrated:
        size = frames.images.shape[1:3]
        stored = resize_intrinsics(result["intrinsics"], size, frames.stored_size)
        outputs.write_table(folder / _ESTIMATED_INTRINSICS, stored[None], "%.2f")


def _may_write(outputs: Outputs, path: Path) -> bool:
    """A script that keeps its own trajectory.tum among a clip's results must go on working."""
    try:
        outputs.plan(path)
    except InputError:
        warn(f"{path} is not graphkit's, so it is left as it is.")
        return False
    return True


def _point_cloud(images: np.ndarray, depths: np.ndarray, result: Arrays) -> bytes:
    """Every depth map's pixels as coloured points in the keyframe's camera."""
    points = [
        (back_project(depth, result["intrinsics"]) - pose[:3, 3]) @ pose[:3, :3]
        for depth, pose in zip(depths, result["poses"], strict=False)
    ]
    return ply_bytes(np.reshape(points, (-1, 3)), images[: len(depths)].reshape(-1, 3))
