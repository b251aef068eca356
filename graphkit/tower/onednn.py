"""Keeping graphs away from a oneDNN kernel that corrupts memory.

The filter gradient of a strided 1x1 convolution writes past its workspace when the input has
fewer channels than a vector holds: 8 with AVX2, 16 with AVX-512 (oneDNN's report 6035). The
process then crashes, or goes on with a wrong gradient. Such a convolution reads only every n-th
pixel, so taking those first and then using stride 1 gives the same sums from another kernel.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks

_FILTER_GRADIENTS = ("Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter")
_ATTRIBUTES = ("strides", "padding", "explicit_paddings", "data_format", "dilations")


def subsample(x: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    """Every n-th element along each leading axis of x, from the first on."""
    return x[tuple(slice(None, None, stride) for stride in strides)]


def _overruns_heap(op: tf.Operation) -> bool:
    """Whether `op` is a filter gradient that may reach the faulty kernel, on any CPU."""
    return (
        op.type in _FILTER_GRADIENTS
        and op.outputs[0].shape[:2].is_compatible_with([1, 1])
        and max(op.get_attr("strides")) > 1
        and tf.DeviceSpec.from_string(op.device).device_type != "GPU"
    )


@contextmanager
def safe_filter_gradients() -> Iterator[None]:
    """Give every such op that this thread builds meanwhile a safe stand-in.

    `layers.convolve` needs no help; this is for `tf.nn.conv2d` and its kin in a user's tower. A
    `gradient_override_map` would not reach into the bodies of `cond` and `while_loop`.
    """
    if _stand_in in context.context().op_callbacks:  # one tower is built inside another
        yield
        return
    op_callbacks.add_op_callback(_stand_in)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(_stand_in)


def _stand_in(
    kind: str, inputs: Sequence[Any], attributes: Any, outputs: Sequence[Any], **names: Any
) -> list[tf.Tensor] | None:
    """None leaves an op alone. Returning `outputs` would turn a list of them into a tuple."""
    if kind not in _FILTER_GRADIENTS or names["graph"] is None or not _overruns_heap(outputs[0].op):
        return None
    # Nothing reads the faulty op from here on, so no step runs it.
    op, (x, sizes, dy) = outputs[0].op, inputs
    given = {name: op.get_attr(name) for name in _ATTRIBUTES}
    gradient = partial(getattr(tf.raw_ops, kind), filter_sizes=sizes, out_backprop=dy)

    def pointwise() -> tf.Tensor:
        borders = given["explicit_paddings"]
        padded = tf.pad(x, list(zip(borders[::2], borders[1::2], strict=True))) if borders else x
        pixels = subsample(padded, given["strides"])
        return gradient(
            input=pixels, strides=[1] * 4, padding="VALID", data_format=given["data_format"]
        )

    if outputs[0].shape[:2].is_fully_defined():
        return [pointwise()]
    is_pointwise = tf.reduce_all(tf.equal(sizes[:2], 1))
    return [tf.cond(is_pointwise, pointwise, lambda: gradient(input=x, **given))]
