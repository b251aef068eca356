"""The losses, as weighted terms. A mean is over all of a tower's elements, masked ones included."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.stages.deepv2d.geometry.camera import in_front, project
from graphkit.stages.deepv2d.published.motion import Iterate, lift_depth, quarter_camera
from graphkit.stages.deepv2d.published.options import LossOptions

_MAX_ERROR = 100.0  # quarter-resolution pixels
_CONFIDENT_PIXELS = 2048


def motion_losses(
    options: LossOptions,
    guess: tf.Tensor,
    iterates: Sequence[Iterate],
    truth: tf.Tensor,
    depth: tf.Tensor,
    intrinsics: tf.Tensor,
) -> dict[str, tf.Tensor]:
    """Return the motion network's weighted losses by name, from the keyframe's reprojection.

    `guess` (the regressor's motions) and `truth` are [B, E, 4, 4], along the edges. `depth` is
    [B, 1, h, w] without holes, and `intrinsics` [B, 4] are at full resolution. The losses are the
    scalars `pose`, `residual`, `confidence` and, unless `options.flow_weight` is 0, `flow`.
    """
    count = len(iterates)
    camera = quarter_camera(intrinsics)
    points, usable = lift_depth(camera, depth)
    wanted = project(camera, truth, points)

    def by_iterate(x: tf.Tensor) -> tf.Tensor:
        """Reshape [B, K x E, c, P] to [B, K, E, c, P]."""
        return tf.reshape(x, [x.shape[0], -1, truth.shape[1], *x.shape[2:]])

    if options.estimated_intrinsics:
        cameras = [camera, *(quarter_camera(iterate.intrinsics) for iterate in iterates)]
        motions = [guess, *(iterate.relative for iterate in iterates)]
        each = [
            project(own, motion, lift_depth(own, depth)[0])
            for own, motion in zip(cameras, motions, strict=True)
        ]
        projected = tf.nest.map_structure(lambda *parts: tf.concat(parts, 1), *each)
    else:
        projected = project(camera, tf.concat([guess, *(i.relative for i in iterates)], 1), points)
    visible = (usable * in_front(wanted.depth))[:, None]
    valid = visible * by_iterate(in_front(projected.depth))

    def distance(pixels: tf.Tensor) -> tf.Tensor:
        return tf.minimum(tf.abs(pixels - wanted.pixels[:, None]), _MAX_ERROR)

    logits = tf.stack([iterate.logits for iterate in iterates], 1)
    residuals = tf.stack([iterate.residual for iterate in iterates], 1)
    misfit = valid[:, 1:] * tf.sigmoid(logits) * tf.minimum(tf.square(residuals), _MAX_ERROR**2)
    top = _largest(logits, _CONFIDENT_PIXELS) if logits.shape[-1] > _CONFIDENT_PIXELS else logits
    losses = {
        "pose": (count + 1) * tf.reduce_mean(valid * distance(by_iterate(projected.pixels))),
        "residual": options.residual_weight * count * tf.reduce_mean(misfit),
        "confidence": options.confidence_weight * tf.reduce_mean(tf.nn.softplus(-top)),
    }
    if options.flow_weight:
        matches = tf.stack([iterate.matches for iterate in iterates], 1)
        losses["flow"] = options.flow_weight * count * tf.reduce_mean(visible * distance(matches))
    return losses


def _largest(x: tf.Tensor, count: int) -> tf.Tensor:
    """Return the `count` largest values along the last axis of `x`, as [rows, count], unsorted.

    They are gathered, as `top_k`'s own gradient works in int32, which a GPU leaves to the host.
    """
    rows = tf.reshape(x, [-1, x.shape[-1]])
    columns = tf.nn.top_k(tf.stop_gradient(rows), count, sorted=False).indices
    starts = np.arange(rows.shape[0], dtype=np.int64)[:, None] * x.shape[-1]
    return tf.gather(tf.reshape(x, [-1]), tf.cast(columns, tf.int64) + starts)


def depth_losses(
    options: LossOptions,
    heads: Sequence[tf.Tensor],
    truth: tf.Tensor,
    over_towers: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
) -> dict[str, tf.Tensor]:
    """Return weighted losses: L1 `depth` where `truth` [B, H, W] is above 0, else `smoothness`.

    `heads` are predicted depths [B, H, W]. The last counts fully, and each earlier one half as much
    as the next. `over_towers` averages the share of known pixels over the towers.
    """
    known = tf.cast(truth > 0, tf.float32)
    hole_across = 1.0 - known[:, :, 1:] * known[:, :, :-1]
    hole_down = 1.0 - known[:, 1:] * known[:, :-1]
    error = roughness = 0.0
    for depth in heads:
        across = tf.reduce_mean(hole_across * tf.abs(depth[:, :, 1:] - depth[:, :, :-1]))
        down = tf.reduce_mean(hole_down * tf.abs(depth[:, 1:] - depth[:, :-1]))
        error = 0.5 * error + tf.reduce_mean(known * tf.abs(truth - depth))
        roughness = 0.5 * roughness + across + down
    return {
        "depth": options.depth_weight * error / (over_towers(tf.reduce_mean(known)) + 1e-8),
        "smoothness": options.depth_weight * options.smoothness_weight * roughness,
    }
