"""The motion network: a first guess of the poses, refined by residual flow and Gauss-Newton."""

from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.geometry.products import matmul
from graphkit.layers import batch_norm
from graphkit.stages.deepv2d.blocks import Blocks, fold, unfold
from graphkit.stages.deepv2d.geometry import se3
from graphkit.stages.deepv2d.geometry.camera import Camera, in_front, lift, pixel_grid, project
from graphkit.stages.deepv2d.options import STRIDE
from graphkit.stages.deepv2d.published.flow import FlowNetwork
from graphkit.stages.deepv2d.published.options import ModelOptions
from graphkit.stages.deepv2d.published.original import NORM_EPSILON
from graphkit.stages.deepv2d.published.solver import (
    Matches,
    drop_large_gradients,
    edge_step,
    joint_step,
)
from graphkit.stages.deepv2d.published.views import Views

#: Kernel size, channels in multiples of the width, and stride.
_REGRESSOR_LAYERS = (
    *((7, 1, 2), ((1, 7), 1, 1), ((7, 1), 1, 1)),
    *((3, 2, 2), ((1, 5), 2, 1), ((5, 1), 2, 1)),
    *((3, 4, 2), (3, 4, 1), (3, 8, 2), (3, 8, 1), (3, 8, 2), (3, 8, 1), (3, 8, 2)),
)
_REGRESSOR_GAIN = 0.01
_DEPTH_OFFSET = 1e-5


@dataclass(frozen=True)
class Iterate:
    """One iteration's result. Maps are [B, E, 2, P], over the P quarter-resolution pixels."""

    poses: tf.Tensor  # [B, N, 4, 4], world to camera
    relative: tf.Tensor  # [B, E, 4, 4], along each edge
    intrinsics: tf.Tensor  # [B, 4], at full resolution
    flow: tf.Tensor
    logits: tf.Tensor  # of the confidence in the flow
    matches: tf.Tensor  # where the flow says each pixel lands
    residual: tf.Tensor  # the projection by the new poses, minus `matches`
    failed: tf.Tensor  # the number of solves that gave no step, in this iteration and those before


def quarter_camera(intrinsics: tf.Tensor) -> Camera:
    """Return the camera of the quarter-resolution maps, from full-resolution intrinsics [B, 4]."""
    return Camera.from_intrinsics(intrinsics / STRIDE)


def subsample(depth: tf.Tensor) -> tf.Tensor:
    """Take every fourth row and column of `depth` [..., H, W]."""
    # Without an ellipsis, which tf2onnx converts wrongly where it stands for no axis.
    return depth[(slice(None),) * (depth.shape.rank - 2) + (slice(None, None, STRIDE),) * 2]


def lift_depth(camera: Camera, depth: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Back-project `depth` [B, K, h, w] to points [B, K, 4, P], with P = h x w.

    Also returns a mask [B, K, 1, P] that is 1 for the points beyond `MIN_DEPTH`.
    """
    batch, count, height, width = depth.shape
    column = tf.reshape(depth, [batch, count, 1, -1]) + _DEPTH_OFFSET
    return lift(camera, pixel_grid(height, width), column), in_front(column)


class MotionNetwork:
    """The motion network, whose variables are under `motion/`.

    Images are [B, N, H, W, 3] BGR in 0..255, the keyframe first. With `frozen_norm`, batch norm
    uses its stored statistics even in training.
    """

    def __init__(self, context: Context, model: ModelOptions, frozen_norm: bool = True) -> None:
        self._context = context
        self._model = model
        self._options = model.motion
        self._frozen_norm = frozen_norm

    def regress(self, images: tf.Tensor) -> tf.Tensor:
        """Predict first poses [B, N, 4, 4] from images alone. The keyframe's is the identity.

        `images` is [B, N, H, W, 3], BGR in 0..255, with the keyframe first. The poses lead from its
        camera to each camera.
        """
        batch, frames = images.shape[:2]
        if tuple(images.shape[2:4]) != self._model.size:  # the last layer fits only that size
            resized = tf.image.resize_bilinear(
                fold(images), self._model.size, half_pixel_centers=True
            )
            images = unfold(resized, batch)
        scaled = images / 127.5 - 1.0 if self._options.rescale_images else images / 255.0
        small = unfold(tf.nn.avg_pool(fold(scaled), 2, 2, "VALID"), batch)
        keyframe, *others = tf.unstack(small, axis=1)
        if self._options.stack_frames:
            x, outputs = tf.concat([keyframe, *others], -1), 6 * (frames - 1)
        else:
            x, outputs = fold(tf.stack([tf.concat([keyframe, o], -1) for o in others], 1)), 6
        width = self._options.regressor_width
        with tf.variable_scope("motion/pose"):
            blocks = self._blocks()
            for size, multiple, stride in _REGRESSOR_LAYERS:
                x = tf.nn.relu(blocks.conv(x, multiple * width, size, stride=stride))
            x = tf.nn.relu(blocks.conv(x, 16 * width, x.shape[1:3], padding="VALID"))
            vectors = tf.reshape(blocks.conv(x, outputs, 1), [batch, frames - 1, 6])
        vectors *= _REGRESSOR_GAIN
        if self._context.training:
            vectors = _drop_nan_gradients(vectors)
        return tf.concat([se3.identity(batch, 1), se3.from_euler(vectors)], 1)

    def encode(self, images: tf.Tensor) -> tf.Tensor:
        """Return the images' features [B, N, h, w, C], at quarter resolution.

        `images` is [B, N, H, W, 3], BGR in 0..255, with the keyframe first.
        """
        x = fold(images / 127.5 - 1.0 if self._options.rescale_images else images)
        with tf.variable_scope("motion/encoder"):
            blocks = self._blocks()
            x = blocks.trunk(x, self._options.encoder_width, self._options.encoder_blocks)
            return unfold(blocks.conv(x, x.shape[-1], 1), images.shape[0])

    def refine(
        self,
        features: tf.Tensor,
        depth: tf.Tensor,
        poses: tf.Tensor,
        intrinsics: tf.Tensor,
        views: Views,
        hold_keyframe: bool = True,
    ) -> list[Iterate]:
        """Refine world-to-camera `poses` [B, N, 4, 4], and return each iteration's result.

        `features` come from `encode`, `depth` [B, row, h, w] is that of the views' anchors at
        quarter resolution, and `intrinsics` [B, 4] are at full resolution. `hold_keyframe` fixes
        the first pose when all are solved jointly. No gradient passes from one iteration to the one
        before, or to the starting poses.
        """
        context, options = self._context, self._options
        independent_edges = options.calibrated and len(views.rows) == 1
        camera = quarter_camera(tf.stop_gradient(intrinsics))
        depth = views.per_edge(depth)
        points, usable = lift_depth(camera, depth)
        relative = views.relative(poses)
        projected = project(camera, relative, points)
        flow_network = FlowNetwork(context, self._model, features, views)

        iterates, failed = [], tf.constant(0.0)
        for _ in range(options.iterations):
            poses, relative, points, camera, projected = tf.nest.map_structure(
                tf.stop_gradient, (poses, relative, points, camera, projected)
            )
            mask = usable * in_front(projected.depth)
            flow, logits = flow_network(projected.pixels, mask)
            targets = projected.pixels + flow
            matches = Matches(targets, mask * tf.sigmoid(logits))
            if context.training:
                matches = Matches(*map(drop_large_gradients, matches))
            if independent_edges:
                for _ in range(2):
                    motion, newly = edge_step(context, options, camera, projected, matches)
                    relative, failed = matmul(motion, relative), failed + newly
                    projected = project(camera, relative, points)
                poses = tf.concat([se3.identity(poses.shape[0], 1), relative], 1)
            else:
                poses, camera, newly = joint_step(
                    context,
                    options,
                    views,
                    poses,
                    camera,
                    points,
                    projected,
                    matches,
                    hold_keyframe,
                )
                failed += newly
                relative, points = views.relative(poses), lift_depth(camera, depth)[0]
                projected = project(camera, relative, points)
            if not options.calibrated:
                intrinsics = camera.intrinsics() * STRIDE
            residual = mask * in_front(projected.depth) * (projected.pixels - targets)
            iterates.append(
                Iterate(poses, relative, intrinsics, flow, logits, targets, residual, failed)
            )
        return iterates

    def _blocks(self) -> Blocks:
        def normalise(x: tf.Tensor, name: str) -> tf.Tensor:
            return batch_norm(
                self._context,
                x,
                name,
                decay=self._model.norm_decay,
                epsilon=NORM_EPSILON,
                scale=False,
                frozen=self._frozen_norm,
                unbiased=True,
            )

        return Blocks(self._context, normalise)


@tf.custom_gradient
def _drop_nan_gradients(x: tf.Tensor) -> Any:
    return tf.identity(x), lambda dy: tf.where_v2(tf.is_nan(dy), 0.0, dy)
