"""Scoring a model on clips, beside predictors that ignore the images."""

import numpy as np

from graphkit import Arrays, Evaluation, Model, RunError
from graphkit.data import spread
from graphkit.formats.pictures import colourise
from graphkit.stages.deepv2d.clips import Clip, Clips
from graphkit.stages.deepv2d.inference import (
    FAILED,
    Reconstruction,
    motion_signature,
    warn_of_failed_solves,
)
from graphkit.stages.deepv2d.metrics import PROTOCOLS, DepthScore, pose_errors
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.reprojection import difference_picture

_PICTURES = 4


def clip_inputs(clip: Clip, unit: float) -> Arrays:
    """A clip as the inference graphs take it."""
    intrinsics = clip.intrinsics.astype(np.float32)
    return {"images": clip.rgb(), "intrinsics": intrinsics, "depth": clip.filled * unit}


def evaluate_motion(
    config: DeepV2DConfig, model: Model, data: Clips, most: int | None
) -> Evaluation:
    options, indices = config.model, spread(len(data), most)
    signature = motion_signature(options, options.frames)
    poses, pictures = _PoseScore(options.unit), []
    for number, index in enumerate(indices):
        clip = data.clip(index)
        result = model.run(signature, clip_inputs(clip, options.unit))
        warn_of_failed_solves(int(result[FAILED]), data.name(index))
        poses.add(clip, found := result["poses"], data.name(index))
        if number in spread(len(indices), _PICTURES):
            found[:, :3, 3] /= options.unit
            still = np.broadcast_to(np.eye(4), found.shape)
            pictures.append(
                {
                    "keyframe": clip.rgb()[0],
                    "difference, not aligned": difference_picture(clip, still),
                    "aligned by the true pose": difference_picture(clip, clip.relative_poses()),
                    "aligned by the estimate": difference_picture(clip, found),
                }
            )
    protocol = (
        f"{len(indices)} clips, one pass of the motion network given the true depth. "
        "The baseline predicts no motion."
    )
    return Evaluation(poses.result(), poses.baseline(), protocol, pictures)


def evaluate_depth(
    config: DeepV2DConfig, model: Model, data: Clips, most: int | None
) -> Evaluation:
    options, inference, indices = config.model, config.inference, spread(len(data), most)
    name = inference.protocol or data.protocol
    reconstruction = Reconstruction(options, options.frames, inference.mode)
    depths, constant, poses = DepthScore(name), DepthScore(name), _PoseScore(options.unit)
    pictures = []
    for number, index in enumerate(indices):
        clip, truth = data.clip(index), data.truth(index)
        inputs = clip_inputs(clip, options.unit)
        result = reconstruction.run(model, inputs, inference.iterations, data.name(index))
        depth = result["depth"].reshape(-1, *options.size)[0]
        poses.add(clip, result["poses"], data.name(index))
        depths.add(truth, depth)
        constant.add(truth, None)
        if number in spread(len(indices), _PICTURES):
            measured = np.where(clip.depth > 0, clip.depth * options.unit, np.nan)
            low, high = np.percentile(clip.filled * options.unit, [1, 99])
            pictures.append(
                {
                    "image": clip.rgb()[0],
                    "truth": colourise(measured, low, high),
                    "prediction": colourise(depth, low, high),
                }
            )
    protocol = (
        f"{len(indices)} clips, {inference.iterations} rounds from the images and intrinsics "
        f"alone. {PROTOCOLS[name]} '_scaled' figures first fit one scale to each prediction. "
        "The baseline predicts each keyframe's true median depth, and no motion."
    )
    metrics, baseline = depths.result() | poses.result(), constant.result() | poses.baseline()
    return Evaluation(metrics, baseline, protocol, pictures)


class _PoseScore:
    """The motion from the keyframe to each other frame, over all clips."""

    def __init__(self, unit: float) -> None:
        self._unit = unit
        self._truth: list[np.ndarray] = []
        self._found: list[np.ndarray] = []

    def add(self, clip: Clip, found: np.ndarray, name: str) -> None:
        if not np.isfinite(found).all():
            raise RunError(f"The poses found for {name} are not finite. The weights have diverged.")
        truth = clip.relative_poses()
        truth[:, :3, 3] *= self._unit
        self._truth += list(truth[1:])
        self._found += list(found[1:].astype(np.float64))

    def result(self) -> dict[str, float | None]:
        return pose_errors(np.array(self._truth), np.array(self._found))

    def baseline(self) -> dict[str, float | None]:
        return pose_errors(np.array(self._truth), np.tile(np.eye(4), (len(self._truth), 1, 1)))
