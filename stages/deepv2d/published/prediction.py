"""`graphkit predict` on clips, with the published networks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphkit import InputError, Model
from graphkit.geometry import resize_nearest
from graphkit.stages.deepv2d.data.clips import fill_holes
from graphkit.stages.deepv2d.data.readers.footage import ImageSequence
from graphkit.stages.deepv2d.data.readers.recordings import read_depth
from graphkit.stages.deepv2d.prediction import (
    DEPTH_FILES,
    Frames,
    find_clips,
    load_frames,
    plan_outputs,
    write_cameras,
    write_depth,
)
from graphkit.stages.deepv2d.published.inference import (
    FAILED,
    Reconstruction,
    check_count,
    motion_signature,
    warn_of_failed_solves,
)
from graphkit.stages.deepv2d.published.options import ModelOptions, PublishedConfig
from graphkit.stages.deepv2d.published.sizes import network_size

_GUESSED_FOCAL = 1.2  # image widths


def predict_depth(
    config: PublishedConfig, model: Model, inputs: Sequence[Path], output: Path, iterations: int
) -> list[Path]:
    """Write each clip's depth and poses after `iterations` rounds, and return the files."""
    clips, mode = find_clips(inputs, output), config.inference.mode
    names = [*DEPTH_FILES, "depths.npy"] if mode == "global" else DEPTH_FILES
    outputs = plan_outputs(clips, names, config.model.motion.calibrated)
    for files, folder in clips:
        frames, options = _load(files, config, mode)
        given = {"images": frames.images, "intrinsics": frames.intrinsics}
        reconstruction = Reconstruction(options, len(files), mode, frames.size)
        result = reconstruction.run(model, given, iterations, frames.folder)
        write_cameras(outputs, folder, frames, result)
        write_depth(outputs, folder, frames, result)
        if mode == "global":
            outputs.write_array(folder / "depths.npy", result["depth"].reshape(-1, *frames.size))
    return outputs.written


def predict_motion(
    config: PublishedConfig, model: Model, inputs: Sequence[Path], output: Path
) -> list[Path]:
    """Write each clip's poses, found from its frames and its `depth.npy`, and return the files."""
    clips = find_clips(inputs, output)
    outputs = plan_outputs(clips, [], config.model.motion.calibrated)
    for files, folder in clips:
        frames, options = _load(files, config, "keyframe")
        path = frames.folder / "depth.npy"
        if not path.is_file():
            raise InputError(
                f"{path} does not exist. stage1 finds poses from the keyframe's depth in metres; "
                "for frames alone, predict with a stage2 checkpoint."
            )
        depth = fill_holes(resize_nearest(read_depth(path), frames.size))
        if not depth.any():
            raise InputError(f"{path} holds no depth that is positive and finite. Give metres.")
        given = {"images": frames.images, "intrinsics": frames.intrinsics, "depth": depth}
        result = model.run(motion_signature(options, len(files), size=frames.size), given)
        warn_of_failed_solves(int(result[FAILED]), frames.folder)
        write_cameras(outputs, folder, frames, result)
    return outputs.written


def _load(files: Sequence[Path], config: PublishedConfig, mode: str) -> tuple[Frames, ModelOptions]:
    """Return the frames, and options that estimate the focal length if the frames lack one.

    `mode`, "keyframe" or "global", only decides how many `files` are accepted.
    """
    sequence, options = ImageSequence(files), config.model
    check_count(sequence.source, len(files), options, mode)
    height, width = sequence.size
    guess = np.array([_GUESSED_FOCAL * width, _GUESSED_FOCAL * width, width / 2, height / 2])
    frames = load_frames(sequence, files, network_size(config, sequence.size), guess)
    is_calibrated = frames.is_calibrated and options.motion.calibrated
    motion = options.motion.model_copy(update={"calibrated": is_calibrated})
    return replace(frames, is_calibrated=is_calibrated), options.model_copy(
        update={"motion": motion}
    )
