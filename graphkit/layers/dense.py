"""Fully connected layers and dropout."""

from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.layers.convolution import add_bias
from graphkit.tower.context import Context


def dense(
    context: Context, x: tf.Tensor, units: int, name: str, *, initializer: Any = None
) -> tf.Tensor:
    """Apply a fully connected layer without activation, from x [..., C] to [..., units].

    Variables, in the scope `name`: `weights` [C, units], from `initializer` or else Glorot-uniform,
    and `biases`, zero. `initializer` is what `tf.get_variable` takes, such as
    `tf.zeros_initializer()`.
    """
    with tf.variable_scope(name):
        weights = tf.get_variable("weights", [x.shape[-1], units], initializer=initializer)
        x, weights = tf.cast(x, context.compute_dtype), tf.cast(weights, context.compute_dtype)
        y = tf.matmul(x, weights) if x.shape.rank == 2 else tf.tensordot(x, weights, 1)
        return add_bias(tf.cast(y, tf.float32))


def dropout(context: Context, x: tf.Tensor, keep: float, name: str) -> tf.Tensor:
    """In training, keep each element with probability `keep`, scaled by 1 / keep.

    x has a static shape and is batch-major: each example's elements lie together, though other axes
    may be folded into the first. An example's mask is the same on whichever tower it lands. `name`
    seeds the mask, so two dropouts of one name in one variable scope draw the same numbers. Outside
    training, x is returned unchanged.
    """
    if not context.training or keep >= 1:
        return x
    noise = context.uniform([x.shape.num_elements() // context.batch_size], name)
    return x * tf.reshape(tf.cast(noise < keep, x.dtype) / keep, x.shape)
