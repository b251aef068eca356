"""Cross-entropy with ignored pixels, which have a negative label."""

import tensorflow.compat.v1 as tf

from graphkit.stages.deeplab.resizing import resize_indices, size_of


def scale_loss(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The mean over the batch's labelled pixels at the logits' size; 0 if there are none."""
    total, count = _cross_entropy(logits, resize_indices(labels, size_of(logits)))
    return total / tf.maximum(count, 1.0)


def crf_loss(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Twice the sum over labelled pixels, per pixel of any kind: the original's rates assume so."""
    total, _ = _cross_entropy(logits, labels)
    return 2 * total / tf.cast(tf.size(labels), tf.float32)


def weight_decay(kernels: list[tf.Variable], strength: float) -> tf.Tensor:
    return strength * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])


def pixel_accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The share of labelled pixels that are right, at the logits' size."""
    labels = resize_indices(labels, size_of(logits))
    right = tf.equal(tf.argmax(logits, 3, output_type=tf.int32), labels)
    count = tf.reduce_sum(tf.cast(labels >= 0, tf.float32))
    return tf.reduce_sum(tf.cast(right, tf.float32)) / tf.maximum(count, 1.0)


def _cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The sum over labelled pixels, and their number. The others get no gradient."""
    labelled = tf.cast(labels >= 0, tf.float32)
    each = tf.nn.sparse_softmax_cross_entropy_with_logits(
        labels=tf.maximum(labels, 0), logits=logits
    )
    return tf.reduce_sum(each * labelled), tf.reduce_sum(labelled)
