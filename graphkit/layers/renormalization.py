"""Batch renormalisation (Ioffe, 2017), with the bookkeeping of TensorFlow 1.15."""

import math
from dataclasses import dataclass
from functools import cached_property

import tensorflow.compat.v1 as tf

from graphkit.layers.moments import BatchMoments, Scaling
from graphkit.layers.normalization import batch_norm_variables, normalise, update_moving_average
from graphkit.layers.ops import clip
from graphkit.tower.context import Context
from graphkit.tower.variables import statistic, stored_name


@dataclass(frozen=True)
class RenormLimits:
    """The limits of batch renormalisation's correction: `scale` is r_max and `shift` is d_max.

    (1, 0) allows no correction, and so gives plain batch norm.
    """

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
    limits: RenormLimits | None = None,
    decay: float = 0.99,
    renorm_decay: float = 0.99,
    epsilon: float = 1e-3,
) -> tf.Tensor:
    """Apply batch renormalisation to x [..., C], over all axes but the last.

    The result has x's shape. A decay is the share of a moving average's old value that each update
    keeps, and `epsilon` is added to the variance.

    In training, batch norm's output is corrected to the running statistics, without gradient and
    within `limits` (None: unlimited). Variables: those of `batch_norm`, which are all that
    inference reads, and in training also `moving_stddev` (a moving average with `decay`),
    `renorm_mean` and `renorm_stddev` (with `renorm_decay`).
    """
    channels = x.shape[-1]
    with tf.variable_scope(name):
        gamma, beta, moving_mean, moving_variance = batch_norm_variables(channels)
        if not context.training:
            return normalise(x, moving_mean, moving_variance, Scaling(gamma, beta, epsilon))
        moving_stddev = statistic("moving_stddev", (channels,), 1.0)
        renorm_mean = statistic("renorm_mean", (channels,), 0.0)
        renorm_stddev = statistic("renorm_stddev", (channels,), 1.0)

        constant = context._constant
        gamma, beta, running_mean, old_stddev = map(
            tf.convert_to_tensor, (gamma, beta, renorm_mean, renorm_stddev)
        )
        batch = BatchMoments(context, x, Scaling(gamma, beta, epsilon))
        mean, stddev = batch.mean, tf.sqrt(batch.variance + constant(epsilon))

        running_stddev = tf.maximum(old_stddev, constant(math.sqrt(epsilon)))
        scale, shift = stddev / running_stddev, (mean - running_mean) / running_stddev
        if limits is not None:
            scale, shift = clip(scale, *limits.scale_range), clip(shift, *limits.shift_range)
        gain, offset = gamma * tf.stop_gradient(scale), gamma * tf.stop_gradient(shift) + beta

        # A recomputed block has already requested these updates in the forward pass.
        if stored_name(moving_mean) not in context.updates:
            update_moving_average(context, renorm_mean, mean, renorm_decay, running_mean)
            update_moving_average(context, renorm_stddev, stddev, renorm_decay, old_stddev)
            update_moving_average(context, moving_mean, mean, decay)
            moved = update_moving_average(context, moving_stddev, stddev, decay)
            context.update(moving_variance, tf.nn.relu(tf.square(moved) - constant(epsilon)))
        return batch.normalised(gain, offset)
