"""Batch renormalisation (Ioffe, 2017), with the bookkeeping of TensorFlow 1.15."""

import math
from typing import NamedTuple

import tensorflow.compat.v1 as tf

from graphkit.context import Context
from graphkit.layers.normalization import batch_norm_variables, follow
from graphkit.variables import statistic


class Limits(NamedTuple):
    """How far a batch may be corrected towards the running statistics. (1, 0) is batch norm."""

    scale: float | tf.Tensor
    shift: float | tf.Tensor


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

        images = tf.reshape(x, [1, -1, 1, channels])
        # The corrections need the batch's statistics first. Even so, two fused passes take half
        # the time of one followed by a scaling that is differentiated by itself.
        _, mean, variance = tf.nn.fused_batch_norm(images, gamma, beta, epsilon=epsilon)
        count = images.shape[1]
        stddev = tf.sqrt(variance * (max(count - 1, 1) / count) + epsilon)

        running_stddev = tf.maximum(renorm_stddev, math.sqrt(epsilon))
        scale, shift = stddev / running_stddev, (mean - renorm_mean) / running_stddev
        if limits is not None:
            scale = tf.clip_by_value(scale, 1.0 / limits.scale, limits.scale)
            shift = tf.clip_by_value(shift, -limits.shift, limits.shift)
        gain, offset = gamma * tf.stop_gradient(scale), gamma * tf.stop_gradient(shift) + beta

        next_stddev = follow(moving_stddev, stddev, decay)
        context.update(moving_mean, follow(moving_mean, mean, decay))
        context.update(moving_stddev, next_stddev)
        context.update(moving_variance, tf.nn.relu(tf.square(next_stddev) - epsilon))
        context.update(renorm_mean, follow(renorm_mean, mean, renorm_decay))
        context.update(renorm_stddev, follow(renorm_stddev, stddev, renorm_decay))
        return tf.reshape(tf.nn.fused_batch_norm(images, gain, offset, epsilon=epsilon)[0], x.shape)
