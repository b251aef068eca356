"""Running channels-first ops on a CPU, which has only their channels-last kernels."""

from collections.abc import Callable, Mapping, Sequence

import tensorflow.compat.v1 as tf

#: For each op: its inputs that are images, its input that is an image's shape, and whether it
#: gives an image.
OPS: dict[str, tuple[tuple[int, ...], int | None, bool]] = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], ((0,), None, True)),
    **dict.fromkeys(["MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"], ((0,), None, True)),
    **dict.fromkeys(["SpaceToDepth", "DepthToSpace"], ((0,), None, True)),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv3DBackpropInputV2"], ((2,), 0, True)),
    "DepthwiseConv2dNativeBackpropInput": ((2,), 0, True),
    **dict.fromkeys(["Conv2DBackpropFilter", "Conv3DBackpropFilterV2"], ((0, 2), None, False)),
    "DepthwiseConv2dNativeBackpropFilter": ((0, 2), None, False),
    **dict.fromkeys(["MaxPoolGrad", "MaxPool3DGrad"], ((0, 1, 2), None, True)),
    **dict.fromkeys(["MaxPoolGradGrad", "MaxPool3DGradGrad"], ((0, 1, 2), None, True)),
    "MaxPoolV2": ((0,), None, True),
    **dict.fromkeys(["MaxPoolGradV2", "MaxPoolGradGradV2"], ((0, 1, 2), None, True)),
    **dict.fromkeys(["AvgPoolGrad", "AvgPool3DGrad"], ((1,), 0, True)),
}
#: The last two inputs of these are the window's size and strides.
_WINDOW_AS_INPUTS = ("MaxPoolV2", "MaxPoolGradV2", "MaxPoolGradGradV2")
_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}

Attributes = Mapping[str, tf.AttrValue]


def is_channels_first(op: str, attributes: Attributes) -> bool:
    """Return whether an op of this type is channels-first, and so has no kernel for a CPU."""
    return op in OPS and "data_format" in attributes and attributes["data_format"].s in _LAST


def needs_channels_last(op: str, attributes: Attributes) -> bool:
    """Return whether an op of this type is channels-first, and is about to be built for a CPU."""
    if not is_channels_first(op, attributes):
        return False
    return tf.DeviceSpec.from_string(tf.no_op().device).device_type != "GPU"


def with_channels_last(
    op: str,
    inputs: Sequence[tf.Tensor],
    attributes: Attributes,
    build: Callable[[Sequence[tf.Tensor], Attributes], tf.Tensor],
) -> tf.Tensor:
    """Return the result of a channels-first `op`, by calling `build` for its channels-last form.

    `build(inputs, attributes)` makes the op and returns its output.
    """
    images, shape, gives_image = OPS[op]
    layout = attributes["data_format"].s
    order = [0, *range(2, len(layout)), 1]
    given = [tf.transpose(x, order) if i in images else x for i, x in enumerate(inputs)]
    per_axis = [-2, -1] if op in _WINDOW_AS_INPUTS else [] if shape is None else [shape]
    for index in per_axis:
        sizes = tf.unstack(inputs[index], len(order))  # which keeps those that are known
        given[index] = tf.stack([sizes[axis] for axis in order])
    changed = {**attributes, "data_format": tf.AttrValue(s=_LAST[layout])}
    for name in attributes.keys() & {"strides", "dilations", "ksize", "explicit_paddings"}:
        values, width = attributes[name].list.i, len(attributes[name].list.i) // len(order)
        moved = [values[axis * width + offset] for axis in order for offset in range(width)]
        changed[name] = tf.AttrValue(list={"i": moved})
    result = build(given, changed)
    return (
        tf.transpose(result, [0, len(order) - 1, *range(1, len(order) - 1)])
        if gives_image
        else result
    )
