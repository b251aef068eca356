"""Keeping graphs away from a oneDNN kernel that corrupts memory.

The filter gradient of a strided 1x1 convolution writes past its workspace when the input has
fewer channels than a vector holds: 8 with AVX2, 16 with AVX-512 (oneDNN's report 6035). The
process then crashes, or goes on with a wrong gradient. Such a convolution reads only every n-th
pixel, so taking those first and then using stride 1 gives the same sums from another kernel.
"""

import tensorflow.compat.v1 as tf

from graphkit.kernels.convolution import Convolution, Inputs, after, sizes_of
from graphkit.kernels.substitution import rebuilt
from graphkit.tf_private import v1_control_flow

FILTER_GRADIENTS = ("Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter")


def may_overrun(conv: Convolution) -> bool:
    """Return whether a filter gradient may reach the faulty kernel, on this CPU or any other."""
    return all(size in (None, 1) for size in conv.size) and max(conv.strides) > 1


def subsampled(conv: Convolution, inputs: Inputs) -> tf.Tensor:
    """Compute such a gradient from the op's input, filter shape and output gradient."""
    x, shape, dy = inputs

    def pointwise() -> tf.Tensor:
        pixels = conv.shaped(after(dy, x), conv.image)
        pixels = conv.padded(pixels) if conv.padding == "EXPLICIT" else pixels
        for axis, stride in enumerate(conv.strides, 1):  # several times quicker than a slice
            pixels = tf.gather(pixels, tf.range(0, sizes_of(pixels)[axis], stride), axis=axis)
        gradient = getattr(tf.raw_ops, conv.op.type)
        return gradient(
            input=pixels, filter_sizes=shape, out_backprop=dy, strides=[1] * 4, padding="VALID"
        )

    if None not in conv.size:
        return pointwise()
    with v1_control_flow():  # which makes no functions
        is_pointwise = tf.reduce_all(tf.equal(shape[:2], 1))
        return tf.cond(is_pointwise, pointwise, lambda: rebuilt(conv.op, inputs, {}))
