"""The cross-entropy of padded sequences."""

from collections.abc import Callable

import tensorflow.compat.v1 as tf

PROVIDES = ["sequence_loss"]


def sequence_loss(
    logits: tf.Tensor,
    targets: tf.Tensor,
    weights: tf.Tensor,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    sum_over_timesteps: bool = False,
    sum_over_batch: bool = False,
    softmax_loss_function: Callable[..., tf.Tensor] | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Return the weighted cross-entropy of `logits` [B, T, classes] against `targets` [B, T].

    `weights` is [B, T]. An axis that is not reduced stays in the result. Averages divide by the sum
    of the weights, and sums by the number of weights that are not zero. As in 1.15, an axis is
    summed only if the other is not averaged. `softmax_loss_function(labels=, logits=)` replaces the
    cross-entropy; it gets [B * T] and [B * T, classes], and returns [B * T].
    """
    averaged = _axes(average_across_batch, average_across_timesteps)
    summed = _axes(sum_over_batch, sum_over_timesteps)
    if set(averaged) & set(summed):
        raise ValueError(
            "sequence_loss cannot both average and sum an axis. Pass average_across_batch=False "
            "with sum_over_batch, and average_across_timesteps=False with sum_over_timesteps."
        )
    with tf.name_scope(name, "sequence_loss"):
        logits, targets, weights = map(tf.convert_to_tensor, (logits, targets, weights))
        for tensor, rank in ((logits, 3), (targets, 2), (weights, 2)):
            if tensor.shape.ndims not in (rank, None):
                raise ValueError(
                    "sequence_loss takes logits [B, T, classes], targets [B, T] and weights "
                    f"[B, T], but got {logits.shape}, {targets.shape} and {weights.shape}."
                )
        shape = tf.shape(logits)
        loss_function = softmax_loss_function or tf.nn.sparse_softmax_cross_entropy_with_logits
        flat = loss_function(
            labels=tf.reshape(targets, [-1]), logits=tf.reshape(logits, [-1, shape[2]])
        )
        weighted = flat * tf.reshape(weights, [-1])
        axes = averaged or summed
        if len(axes) == 2:
            total = tf.reduce_sum(weighted)
        elif axes:
            total = tf.reduce_sum(tf.reshape(weighted, shape[:2]), axes)
        else:
            return tf.reshape(weighted, shape[:2])
        counted = weights if averaged else tf.cast(tf.not_equal(weights, 0), total.dtype)
        return tf.div_no_nan(total, tf.reduce_sum(counted, axes))


def _axes(batch: bool, time: bool) -> list[int]:
    return [axis for axis, is_chosen in enumerate((batch, time)) if is_chosen]
