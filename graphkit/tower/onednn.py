"""Keeping graphs away from a oneDNN kernel that corrupts memory.

The filter gradient of a strided 1x1 convolution writes past its workspace when the input has
fewer channels than a vector holds: 8 with AVX2, 16 with AVX-512 (oneDNN's report 6035). The
process then crashes, or goes on with a wrong gradient. Such a convolution reads only every n-th
pixel, so taking those first and then using stride 1 gives the same sums from another kernel.
"""

from collections.abc import Sequence
from functools import partial

import tensorflow.compat.v1 as tf

FILTER_GRADIENTS = ("Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter")
_ATTRIBUTES = ("strides", "padding", "explicit_paddings", "data_format", "dilations")


def subsample(x: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    """Return every `strides[i]`-th element along each leading axis i of x, from the first on."""
    return x[tuple(slice(None, None, stride) for stride in strides)]


def explicitly_padded(x: tf.Tensor, op: tf.Operation) -> tf.Tensor:
    """Return x with the `explicit_paddings` of the 2-D convolution `op`, if that has any."""
    borders = op.get_attr("explicit_paddings")
    return tf.pad(x, list(zip(borders[::2], borders[1::2], strict=True))) if borders else x


def overruns_heap(kind: str, outputs: Sequence[tf.Tensor]) -> bool:
    """Return whether an op of type `kind` is a filter gradient that may reach the faulty kernel.

    The answer is the same on every CPU. `outputs` are that op's output tensors. The fault needs a
    1x1 filter and a stride above 1.
    """
    return (
        kind in FILTER_GRADIENTS
        and outputs[0].shape[:2].is_compatible_with([1, 1])
        and max(outputs[0].op.get_attr("strides")) > 1
    )


def safe_filter_gradient(
    faulty: tf.Tensor, x: tf.Tensor, sizes: tf.Tensor, dy: tf.Tensor
) -> tf.Tensor:
    """Return the filter gradient that the tensor `faulty` should hold, without the faulty kernel.

    `x`, `sizes` and `dy` are its op's input, filter shape and output gradient. `layers.convolve`
    needs no help; this is for `tf.nn.conv2d` and the like in a user's tower.
    """
    op = faulty.op
    given = {name: op.get_attr(name) for name in _ATTRIBUTES}
    gradient = partial(getattr(tf.raw_ops, op.type), filter_sizes=sizes, out_backprop=dy)

    def pointwise() -> tf.Tensor:
        pixels = subsample(explicitly_padded(x, op), given["strides"])
        return gradient(
            input=pixels, strides=[1] * 4, padding="VALID", data_format=given["data_format"]
        )

    if faulty.shape[:2].is_fully_defined():
        return pointwise()
    is_pointwise = tf.reduce_all(tf.equal(sizes[:2], 1))
    return tf.cond(is_pointwise, pointwise, lambda: gradient(input=x, **given))
