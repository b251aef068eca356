"""Cross-entropy with ignored pixels, which have a negative label."""

from collections.abc import Callable

import tensorflow.compat.v1 as tf

from graphkit.stages.deeplab.resizing import resize_indices, size_of

_SMALLEST_SHARE = 0.005  # so that a few pixels at a crop's edge cannot dominate its loss


def class_weights(labels: tf.Tensor, classes: int, power: float) -> tf.Tensor | None:
    """[B, classes]: each class's share of an image to the -`power`, with a mean of 1 per pixel.

    An image's weights depend on that image alone, and so not on how a batch is divided.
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
    """The mean over the batch's labelled pixels at the logits' size; 0 if there are none."""
    labels = resize_indices(labels, size_of(logits))
    return _cross_entropy(logits, labels, weights) / _labelled_count(labels, over_towers)


def crf_loss(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
    """Twice the sum over labelled pixels, per pixel of any kind: the original's rates assume so."""
    return 2 * _cross_entropy(logits, labels, weights) / tf.cast(tf.size(labels), tf.float32)


def weight_decay(kernels: list[tf.Variable], strength: float) -> tf.Tensor:
    return strength * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])


def pixel_accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The share of labelled pixels that are right, at the logits' size."""
    labels = resize_indices(labels, size_of(logits))
    right = tf.equal(tf.argmax(logits, 3, output_type=labels.dtype), labels)
    return tf.reduce_sum(tf.cast(right, tf.float32)) / _labelled_count(labels)


def _labelled_count(
    labels: tf.Tensor, over_towers: Callable[[tf.Tensor], tf.Tensor] = tf.identity
) -> tf.Tensor:
    """Never 0, to divide by."""
    return tf.maximum(over_towers(tf.reduce_sum(tf.cast(labels >= 0, tf.float32))), 1e-6)


def _cross_entropy(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor | None) -> tf.Tensor:
    """The sum over labelled pixels. The others get no gradient."""
    targets = tf.maximum(labels, 0)
    each = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=targets, logits=logits)
    if weights is not None:
        each *= tf.gather(weights, targets, axis=1, batch_dims=1)
    return tf.reduce_sum(each * tf.cast(labels >= 0, tf.float32))
