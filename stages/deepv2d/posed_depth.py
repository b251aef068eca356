"""Depth from frames whose poses are known, by either kind of depth network."""

from abc import ABC, abstractmethod

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context, Model, RunError, Signature, Tensors
from graphkit.geometry import resize_intrinsics
from graphkit.stages.deepv2d.data.clips import resize_image, size_like
from graphkit.stages.deepv2d.geometry import se3
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.video.tracking.distances import Distances


class PosedNetwork(ABC):
    """A stage with a depth network that can be run on frames whose poses are known."""

    @abstractmethod
    def depth_from_poses(
        self,
        context: Context,
        images: tf.Tensor,
        relative: tf.Tensor,
        intrinsics: tf.Tensor,
        for_export: bool,
    ) -> tf.Tensor:
        """Return the first frame's depth [1, H, W], in the unit of the poses' translations.

        `images` is [1, N, H, W, 3] BGR in 0..255. `relative` [1, N - 1, 4, 4] leads from the first
        camera to each other one, and `intrinsics` [1, 4] is fx, fy, cx, cy. `for_export` makes the
        similarity network interpolate features instead of rounding positions, so that runtimes
        agree. The published network ignores it.
        """

    @abstractmethod
    def unit_length(self, distances: Distances, is_metric: bool) -> float:
        """Return the length that the network should take as 1, in a scene with these `distances`.

        `is_metric` says whether the distances are true metres, rather than of arbitrary scale.
        """

    def posed_signature(
        self, frames: int, size: tuple[int, int], for_export: bool = False
    ) -> Signature:
        """Return the graph that gives the first frame's `depth`, for frames of `size` (H, W).

        Its `poses` [N, 4, 4] lead from the first camera to each, `depth` is in their unit, and
        `near` is the `unit_length`. N is the number of `frames`. The other inputs are `images`
        [N, H, W, 3] uint8 RGB and `intrinsics` [4]. `for_export` makes the similarity network
        interpolate features instead of rounding positions.
        """

        def build(inputs: Tensors, context: Context) -> Tensors:
            images, intrinsics = network_images(inputs["images"]), inputs["intrinsics"][None]
            relative = se3.scaled(inputs["poses"][None, 1:], 1 / inputs["near"][None])
            depth = self.depth_from_poses(context, images, relative, intrinsics, for_export)
            return {"depth": tf.squeeze(depth, 0) * inputs["near"]}

        inputs = {
            "images": ((frames, *size, 3), "uint8"),
            "intrinsics": ((4,), "float32"),
            "poses": ((frames, 4, 4), "float32"),
            "near": ((1,), "float32"),
        }
        name = f"depth from poses: {frames} frames of {size}, {for_export=}"
        return Signature(name, inputs, build)


def network_images(images: tf.Tensor) -> tf.Tensor:
    """Convert uint8 RGB frames [N, H, W, 3] to float32 BGR [1, N, H, W, 3] in 0..255."""
    # Not `tf.reverse`, which becomes three slow ops in ONNX. Whole numbers to 255 stay exact.
    swapped = tf.reshape(tf.cast(images, tf.float32), [-1, 3]) @ np.eye(3, dtype="f")[::-1]
    return tf.reshape(swapped, [1, *images.shape])


class PosedDepth:
    """Runs a model's depth network on frames of `shape` (H, W) whose poses are known.

    Frames are resized to `size`, which keeps their aspect ratio. `is_metric` says whether the poses
    are in true metres.
    """

    def __init__(
        self, config: DeepV2DConfig, model: Model, shape: tuple[int, int], is_metric: bool = False
    ) -> None:
        assert isinstance(model.stage, PosedNetwork)
        self._network, self._model, self._is_metric = model.stage, model, is_metric
        self.size = size_like(shape, config.inference_pixels)

    def __call__(
        self, images: np.ndarray, poses: np.ndarray, intrinsics: np.ndarray, distances: Distances
    ) -> np.ndarray:
        """Return the first image's depth at `size`, in the unit of `poses` and `distances`.

        `images` are uint8 RGB [N, H, W, 3], `poses` [N, 4, 4] are world to camera, and `intrinsics`
        are fx, fy, cx, cy for `images`.
        """
        near = self._network.unit_length(distances, self._is_metric)
        inputs = {
            "images": np.stack([resize_image(image, self.size) for image in images]),
            "intrinsics": resize_intrinsics(intrinsics, images.shape[1:3], self.size).astype("f"),
            "poses": (poses @ np.linalg.inv(poses[0])).astype("f"),
            "near": np.array([near], "f"),
        }
        signature = self._network.posed_signature(len(images), self.size)
        depth = self._model.run(signature, inputs)["depth"]
        if not np.isfinite(depth).all():
            raise RunError(
                "The depth network gives values that are not finite. Its weights have diverged."
            )
        return depth
