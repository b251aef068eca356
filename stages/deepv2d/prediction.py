"""`graphkit predict` on clips: reading their frames, and writing depth, points and poses."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit import Arrays, InputError, Outputs, warn
from graphkit.formats.kitti import pose_text
from graphkit.formats.pictures import colourise
from graphkit.geometry import resize_intrinsics
from graphkit.stages.deepv2d.data.clips import resize_image
from graphkit.stages.deepv2d.data.readers.footage import (
    ImageSequence,
    list_frame_files,
    read_same_size,
)
from graphkit.stages.deepv2d.data.readers.rgbd import PlainVideo
from graphkit.stages.deepv2d.data.readers.trajectories import tum_text
from graphkit.stages.deepv2d.data.reprojection import back_project
from graphkit.stages.deepv2d.video.cloud import ply_bytes
from graphkit.stages.deepv2d.video.inputs import result_folders
from graphkit.stages.deepv2d.video.prediction import TRAJECTORY

_POSES, _ESTIMATED_INTRINSICS = "poses.txt", "estimated_intrinsics.txt"
_LONG_CLIP = 16  # frames

#: A clip's frames, and the folder for its results.
ClipFiles = tuple[list[Path], Path]
DEPTH_FILES = ("depth.npy", "depth.png", "points.ply")


@dataclass(frozen=True)
class Frames:
    """A user's clip, resized for the model."""

    folder: Path
    images: np.ndarray  # [N, H, W, 3] uint8 RGB
    intrinsics: np.ndarray  # [4] fx, fy, cx, cy at that size
    stored_size: tuple[int, int]
    #: False if the focal length is to be estimated. `intrinsics` is then only a first guess.
    is_calibrated: bool

    @property
    def size(self) -> tuple[int, int]:
        """The (H, W) of `images`."""
        return self.images.shape[1], self.images.shape[2]


def plan_outputs(
    clips: Sequence[ClipFiles], names: Sequence[str], trusts_intrinsics: bool = True
) -> Outputs:
    """Check that each clip's camera files, and its files of the given `names`, may be written.

    Each of `clips` is its frames' files and its output folder. Estimated intrinsics are planned
    too, unless the frames have their own and `trusts_intrinsics` is set. Returns the plan.
    """
    # Training would read predicted poses in a data set's folder as true ones, and backwards.
    data_sets = [f for _, f in clips if PlainVideo.recognises(f) and (f / "depth").is_dir()]
    inputs = [file for files, _ in clips for file in files]
    outputs = Outputs(inputs, truth=[folder / _POSES for folder in data_sets])
    for files, folder in clips:
        for name in [_POSES, TRAJECTORY, *names]:
            outputs.plan(folder / name)
        if not (trusts_intrinsics and ImageSequence(files).own_intrinsics()):
            outputs.plan(folder / _ESTIMATED_INTRINSICS)
    return outputs


def find_clips(inputs: Sequence[Path], output: Path) -> list[ClipFiles]:
    """Return one clip for each folder in `inputs`, or one clip of loose files in their order.

    Each clip is a pair of its frames' files and its folder of results: `output` itself for a single
    clip, and otherwise a folder within it. A mix of files and folders raises `InputError`.
    """
    folders = [path for path in inputs if path.is_dir()]
    if not folders:
        return [(list(inputs), output)]
    if stray := [path for path in inputs if path not in folders]:
        raise InputError(f"{stray[0]} is not a folder. Give folders of frames, or only frames.")
    return list(zip(map(list_frame_files, folders), result_folders(folders, output), strict=True))


def load_frames(
    sequence: ImageSequence, files: Sequence[Path], size: tuple[int, int], guess: np.ndarray
) -> Frames:
    """Read the `files` of `sequence` at `size` (H, W).

    `guess` is fx, fy, cx, cy at the stored size, for frames that come without intrinsics.
    """
    folder = sequence.source
    if len(files) > _LONG_CLIP:
        warn(
            f"{folder}: all {len(files)} frames are compared with the first, for one depth map. "
            "If they are a video, add --sequence."
        )
    images = np.stack(
        [resize_image(read_same_size(file, files[0], sequence.size), size) for file in files]
    )
    stored = sequence.intrinsics()
    intrinsics = resize_intrinsics(guess if stored is None else stored, sequence.size, size)
    return Frames(folder, images, intrinsics.astype(np.float32), sequence.size, stored is not None)


def write_cameras(outputs: Outputs, folder: Path, frames: Frames, result: Arrays) -> None:
    """Write the `poses` of `result`, and its `intrinsics` if they were estimated.

    `poses` [N, 4, 4] lead from the keyframe's camera to each. `intrinsics` are fx, fy, cx, cy at
    the size of `frames.images`, and are written for the frames' stored size.
    """
    poses = result["poses"].astype(np.float64)
    outputs.write(folder / _POSES, pose_text(result["poses"]))
    outputs.write(folder / TRAJECTORY, tum_text(np.arange(len(poses)), np.linalg.inv(poses)))
    if not frames.is_calibrated:
        stored = resize_intrinsics(result["intrinsics"], frames.size, frames.stored_size)
        outputs.write_table(folder / _ESTIMATED_INTRINSICS, stored[None], "%.2f")


def write_depth(outputs: Outputs, folder: Path, frames: Frames, result: Arrays) -> None:
    """Write the `DEPTH_FILES`. The `depth` of `result` is [H, W], or [N, H, W] for every frame.

    It has the size of `frames.images`. For the point cloud, `result` also needs `intrinsics` (fx,
    fy, cx, cy) and `poses` [N, 4, 4] from the keyframe's camera to each.
    """
    depths = result["depth"].reshape(-1, *frames.size)
    low, high = np.percentile(depths[0], [1, 99])
    outputs.write_array(folder / "depth.npy", depths[0])
    outputs.write_png(folder / "depth.png", colourise(depths[0], low, high))
    outputs.write(folder / "points.ply", _point_cloud(frames.images, depths, result))


def _point_cloud(images: np.ndarray, depths: np.ndarray, result: Arrays) -> bytes:
    """Return a PLY file of all depth maps' pixels, as coloured points in the keyframe's camera.

    `depths` [K, H, W] belong to the first K of the RGB `images` [N, H, W, 3]. `result` holds
    `intrinsics` [4], and `poses` [N, 4, 4] from the keyframe's camera to each.
    """
    points = [
        (back_project(depth, result["intrinsics"]) - pose[:3, 3]) @ pose[:3, :3]
        for depth, pose in zip(depths, result["poses"], strict=False)
    ]
    return ply_bytes(np.reshape(points, (-1, 3)), images[: len(depths)].reshape(-1, 3))
