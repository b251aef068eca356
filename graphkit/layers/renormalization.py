"""Batch renormalisation (Ioffe, 2017), with the bookkeeping of TensorFlow 1.15."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import tensorflow.compat.v1 as tf

from graphkit.layers.normalization import batch_norm_variables
from graphkit.layers.ops import clip
from graphkit.tower.context import Context
from graphkit.tower.variables import statistic


@dataclass(frozen=True)
class Limits:
    """How far a batch may be corrected towards the running statistics. (1, 0) is batch norm."""

    scale: float | tf.Tensor
    shift: float | tf.Tensor

    @cached_property
    def scale_range(self) -> tuple[tf.Tensor, tf.Tensor]:
        return 1.0 / self.scale, self.scale

    @cached_property
    def shift_range(self) -> tuple[tf.Tensor, tf.Tensor]:
        return -self.shift, self.shift


def batch_renorm(
    context: Context,
    x: tf.Tensor,
    name: str,
    *,
    limits: Limits | None = None,
    decay: float = 0.99,
    renorm_decay: float = 0.99,
    epsilon: float = 1e-3,
) -> tf.Tensor:
    """Batch norm whose training output is corrected, without gradient, to running statistics.

    Variables: those of `batch_norm`, which are all that inference reads, and in training also
    `moving_stddev` (following at `decay`), `renorm_mean` and `renorm_stddev` (at `renorm_decay`).
    """
    channels = x.shape[-1]
    with tf.variable_scope(name):
        gamma, beta, moving_mean, moving_variance = batch_norm_variables(channels)
        if not context.training:
            gain = gamma * tf.rsqrt(moving_variance + epsilon)
            return tf.nn.bias_add(x * gain, beta - moving_mean * gain)
        moving_stddev = statistic("moving_stddev", (channels,), 1.0)
        renorm_mean = statistic("renorm_mean", (channels,), 0.0)
        renorm_stddev = statistic("renorm_stddev", (channels,), 1.0)

        constant = context.constant
        gamma, beta, renorm_means, renorm_stddevs = map(
            tf.convert_to_tensor, (gamma, beta, renorm_mean, renorm_stddev)
        )

        images = x if x.shape.rank == 4 else tf.reshape(x, [1, -1, 1, channels])
        normalise = partial(
            tf.raw_ops.FusedBatchNormV3,
            x=images,
            mean=constant(()),
            variance=constant(()),
            epsilon=epsilon,
        )
        # The corrections need the batch's statistics first. Even so, two fused passes take half
        # the time of one followed by a scaling that is differentiated by itself.
        _, mean, variance, *_ = normalise(scale=gamma, offset=beta)
        count = x.shape.num_elements() // channels
        stddev = tf.sqrt(variance * constant(max(count - 1, 1) / count) + constant(epsilon))

        running_stddev = tf.maximum(renorm_stddevs, constant(math.sqrt(epsilon)))
        scale, shift = stddev / running_stddev, (mean - renorm_means) / running_stddev
        if limits is not None:
            scale, shift = clip(scale, *limits.scale_range), clip(shift, *limits.shift_range)
        gain, offset = gamma * tf.stop_gradient(scale), gamma * tf.stop_gradient(shift) + beta

        def follow(variable: tf.Variable, old: tf.Tensor, new: tf.Tensor, at: float) -> tf.Tensor:
            moved = old - constant(1.0 - at) * (old - new)
            context.update(variable, moved)
            return moved

        if moving_mean.op.name not in context.updates:  # it is, when a block is recomputed
            follow(renorm_mean, renorm_means, mean, renorm_decay)
            follow(renorm_stddev, renorm_stddevs, stddev, renorm_decay)
            follow(moving_mean, tf.convert_to_tensor(moving_mean), mean, decay)
            moved = follow(moving_stddev, tf.convert_to_tensor(moving_stddev), stddev, decay)
            context.update(moving_variance, tf.nn.relu(tf.square(moved) - constant(epsilon)))
        y = normalise(scale=gain, offset=offset).y
        return y if x.shape.rank == 4 else tf.reshape(y, x.shape)
