"""All that graphkit needs to train `nets.py`: a function from the data's fields to a loss."""

import nets
import tensorflow as tf


def model(image, label, is_training):
    logits = nets.shape_net(image, 3, is_training)
    right = tf.equal(tf.argmax(logits, 1), tf.cast(label, tf.int64))
    return {
        "loss": tf.losses.sparse_softmax_cross_entropy(label, logits),
        "accuracy": tf.reduce_mean(tf.cast(right, tf.float32)),
        "logits": logits,
    }
