"""Segmentation losses. Labels are integers [B, H, W], negative for ignored pixels."""

from collections.abc import Callable

import tensorflow.compat.v1 as tf

from graphkit.stages.deeplab.resizing import resize_indices, size_of

_SMALLEST_SHARE = 0.005  # so that a few pixels at a crop's edge cannot dominate its loss


def class_weights(labels: tf.Tensor, classes: int, power: float) -> tf.Tensor | None:
    """Return loss weights [B, classes] that favour an image's rare classes; None if `power` is 0.

    A weight is the class's share of the image's `labels` [B, H, W] raised to -`power`, scaled to a
    mean of 1 over labelled pixels. It depends on that image alone, and so not on how a batch is
    divided among towers.
    """
    if not power:
        return None
    counts = tf.reduce_sum(tf.one_hot(labels, classes), [1, 2])
    shares = counts / tf.maximum(tf.reduce_sum(counts, 1, keepdims=True), 1.0)
    weights = tf.maximum(shares, _SMALLEST_SHARE) ** -power
    return tf.div_no_nan(weights, tf.reduce_sum(weights * shares, 1, keepdims=True))


def scale_loss(
    logits: tf.Tensor,
    labels: tf.Tensor,
    weights: tf.Tensor | None = None,
    over_towers: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
) -> tf.Tensor:
    """Return the mean cross-entropy over the labelled pixels, or 0 if there are none.

    `labels` [B, H, W] are resized to `logits` [B, h, w, C], and -1 is ignored. `weights` [B, C]
    come from `class_weights`; None weighs all classes alike. `over_towers` takes this tower's
    scalar count of labelled pixels and returns the divisor: pass `Context.over_towers`.
    """
    labels = resize_indices(labels, size_of(logits))
    return _cross_entropy(logits, labels, weights) / _labelled_count(labels, over_towers)


def crf_loss(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
    """Return twice the mean cross-entropy over all pixels, with ignored ones counting as 0.

    `logits` are [B, H, W, C], `labels` [B, H, W], and `weights` [B, C] come from `class_weights`.
    The original's learning rates assume this scale.
    """
    return 2 * _cross_entropy(logits, labels, weights) / tf.cast(tf.size(labels), tf.float32)


def weight_decay(kernels: list[tf.Variable], strength: float) -> tf.Tensor:
    """Return `strength` times half the sum of squares of the `kernels`."""
    return strength * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])


def pixel_accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Return the share of labelled pixels classified correctly, at the size of `logits`.

    `labels` [B, H, W] are resized to `logits` [B, h, w, C].
    """
    labels = resize_indices(labels, size_of(logits))
    right = tf.equal(tf.argmax(logits, 3, output_type=labels.dtype), labels)
    return tf.reduce_sum(tf.cast(right, tf.float32)) / _labelled_count(labels)


def _labelled_count(
    labels: tf.Tensor, over_towers: Callable[[tf.Tensor], tf.Tensor] = tf.identity
) -> tf.Tensor:
    """Return `over_towers` of the number of labelled pixels, at least 1e-6 to divide by.

    `over_towers` combines this tower's scalar count with those of the other towers.
    """
    return tf.maximum(over_towers(tf.reduce_sum(tf.cast(labels >= 0, tf.float32))), 1e-6)


def _cross_entropy(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    """Return the cross-entropy summed over labelled pixels. Ignored pixels get no gradient.

    `logits` are [B, H, W, C], `labels` [B, H, W], and `weights` [B, C] or None.
    """
    targets = tf.maximum(labels, 0)
    each = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=targets, logits=logits)
    if weights is not None:
        each *= tf.gather(weights, targets, axis=1, batch_dims=1)
    return tf.reduce_sum(each * tf.cast(labels >= 0, tf.float32))
