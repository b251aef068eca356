"""Depth from frames whose poses are known, by either kind of depth network."""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context, Model, RunError, Signature, Tensors
from graphkit.geometry import resize_intrinsics
from graphkit.stages.deepv2d.clips import resize_image, size_like
from graphkit.stages.deepv2d.geometry import se3
from graphkit.stages.deepv2d.inference import network_images
from graphkit.stages.deepv2d.options import DeepV2DConfig, ModelOptions
from graphkit.stages.deepv2d.similarity import SimilarityNetwork
from graphkit.stages.deepv2d.stereo import StereoNetwork
from graphkit.stages.deepv2d.tracking.distances import ASSUMED_DEPTH, Distances
from graphkit.stages.deepv2d.views import Views


def posed_signature(
    options: ModelOptions, frames: int, size: tuple[int, int], for_export: bool = False
) -> Signature:
    """`poses` [N, 4, 4] lead from the keyframe's camera to each. `depth` is in their unit.

    `near` is the length that the network takes as 1: for `similarity`, the nearer things' depth.
    """

    def build(inputs: Tensors, context: Context) -> Tensors:
        images, intrinsics = network_images(inputs["images"]), inputs["intrinsics"][None]
        relative = se3.scaled(inputs["poses"][None, 1:], 1 / inputs["near"][None])
        if options.stereo.mode == "similarity":
            depth = SimilarityNetwork(context, options.stereo, is_smooth=for_export)(
                images, relative, intrinsics
            ).depth
        else:
            stereo = StereoNetwork(context, options)
            heads = stereo.logits(
                stereo.encode(images), relative, intrinsics, Views.keyframe(frames)
            )
            depth = stereo.depth(heads[-1])
        return {"depth": tf.squeeze(depth, 0) * inputs["near"]}

    inputs = {
        "images": ((frames, *size, 3), "uint8"),
        "intrinsics": ((4,), "float32"),
        "poses": ((frames, 4, 4), "float32"),
        "near": ((1,), "float32"),
    }
    return Signature(f"depth from poses: {frames} frames of {size}, {for_export=}", inputs, build)


class PosedDepth:
    """The depth network for pictures of one `shape`, which it sees smaller but not squashed."""

    def __init__(
        self, config: DeepV2DConfig, model: Model, shape: tuple[int, int], is_metric: bool = False
    ) -> None:
        self._config, self._model, self._is_metric = config, model, is_metric
        self.size = size_like(shape, config.inference_pixels)

    def __call__(
        self, images: np.ndarray, poses: np.ndarray, intrinsics: np.ndarray, seen: Distances
    ) -> np.ndarray:
        """The first image's depth at `size`. `poses` are world to camera."""
        if self._config.is_given_poses:
            near = seen.near
        else:  # whose planes were laid out for the depths that it was trained on
            near = self._config.model.unit if self._is_metric else seen.median / ASSUMED_DEPTH
        inputs = {
            "images": np.stack([resize_image(image, self.size) for image in images]),
            "intrinsics": resize_intrinsics(intrinsics, images.shape[1:3], self.size).astype("f"),
            "poses": (poses @ np.linalg.inv(poses[0])).astype("f"),
            "near": np.array([near], "f"),
        }
        signature = posed_signature(self._config.model, len(images), self.size)
        depth = self._model.run(signature, inputs)["depth"]
        if not np.isfinite(depth).all():
            raise RunError(
                "The depth network gives values that are not finite. Its weights have diverged."
            )
        return depth
