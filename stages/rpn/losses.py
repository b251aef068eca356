"""The objectness and location losses. Every mean is over all rows, negatives included."""

from collections.abc import Sequence

import tensorflow.compat.v1 as tf

from graphkit import Tensors
from graphkit.stages.rpn.network import decode

OBJECTNESS_WEIGHT = 10.0
QUADRATIC_BELOW = 1 / 9  # where the smooth L1 loss turns from a parabola into a line


def proposal_losses(
    raw: tf.Tensor, batch: Tensors, reaches: Sequence[float], overlap_cutoff: float | None = None
) -> dict[str, tf.Tensor]:
    """Return the scalar losses `objectness`, `loc_x`, `loc_y` and `loc_z`.

    `raw` is `point_net`'s output [B, 4]. `batch` has `objectness` [B], 0 or 1, and `offsets`
    [B, 3]. `reaches` gives the metres along x, y and z that an offset of 1 stands for. With
    `overlap_cutoff`, the objectness target is `overlap_score` rather than the label, and `batch`
    also needs the objects' `size` [B, 3] in metres and `yaw` [B] in radians.
    """
    positive = score = batch["objectness"]
    error = decode(raw)[1] - batch["offsets"]
    if overlap_cutoff is not None:
        overlap = shifted_overlap(error * reaches, batch["size"], batch["yaw"])
        score = overlap_score(positive, overlap, overlap_cutoff)
    entropy = tf.nn.sigmoid_cross_entropy_with_logits(labels=score, logits=raw[:, 0])
    x, y, z = tf.unstack(tf.reduce_mean(positive[:, None] * smooth_l1(error), axis=0))
    objectness = OBJECTNESS_WEIGHT * tf.reduce_mean(entropy)
    return {"objectness": objectness, "loc_x": x, "loc_y": y, "loc_z": z}


def smooth_l1(error: tf.Tensor) -> tf.Tensor:
    """Return the elementwise smooth L1 loss, which is quadratic below `QUADRATIC_BELOW`."""
    size = tf.abs(error)
    quadratic = tf.square(error) / (2 * QUADRATIC_BELOW)
    return tf.where_v2(size < QUADRATIC_BELOW, quadratic, size - QUADRATIC_BELOW / 2)


def shifted_overlap(shift: tf.Tensor, size: tf.Tensor, yaw: tf.Tensor) -> tf.Tensor:
    """Return the 3-D IoU [B] of each box with a copy of itself moved by `shift` [B, 3].

    `size` [B, 3] is length, width and height, in the unit of `shift`. `yaw` [B] is in radians.
    """
    x, y, z = tf.unstack(shift, axis=1)
    cos, sin = tf.cos(yaw), tf.sin(yaw)
    along_box = tf.stack([cos * x + sin * y, cos * y - sin * x, z], axis=1)
    shared = tf.reduce_prod(tf.nn.relu(size - tf.abs(along_box)), axis=1)
    return shared / (2 * tf.reduce_prod(size, axis=1) - shared)


def overlap_score(positive: tf.Tensor, overlap: tf.Tensor, cutoff: float) -> tf.Tensor:
    """Return the objectness target [B]: min(1, overlap / cutoff) where `positive` is 1, else 0.

    No gradient flows through it, since otherwise worse offsets could lower the loss.
    """
    return tf.stop_gradient(positive * tf.minimum(1.0, overlap / cutoff))
