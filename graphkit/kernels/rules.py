"""Rules that keep somebody else's ops away from CPU kernels that are lacking, faulty or slow.

`layers.convolve` makes the same choices for graphkit's own layers. Shapes are read with `as_list`,
as these rules run while TensorFlow behaves as version 1.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.kernels import layouts
from graphkit.kernels.substitution import Rewriter, Rule, rebuilt
from graphkit.layers.convolution_gradients import product_form, same_borders
from graphkit.processor import onednn_uses_avx2
from graphkit.tf_private import is_deterministic
from graphkit.tower import onednn
from graphkit.tower.sums import order_matters, ordered_sum

_FORWARD, _OF_INPUT, _OF_FILTER = "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"

Inputs = Sequence[tf.Tensor]


def _strides(op: tf.Operation) -> list[int]:
    """Return a channels-last convolution's spatial strides."""
    return op.get_attr("strides")[1:-1]


def _padding(op: tf.Operation) -> str:
    return op.get_attr("padding").decode()


def _image_and_kernel(op: tf.Operation) -> tuple[list[Any], list[Any]]:
    """Return the static shapes of the input and kernel of a convolution, or of its gradient."""
    image = op.outputs[0] if "BackpropInput" in op.type else op.inputs[0]
    kernel = op.outputs[0] if "BackpropFilter" in op.type else op.inputs[1]
    rank = len(op.get_attr("strides"))
    return image.shape.with_rank(rank).as_list(), kernel.shape.with_rank(rank).as_list()


def _is_ordinary(op: tf.Operation) -> bool:
    """Return whether a convolution has a known kernel, one group, and SAME or VALID padding."""
    image, kernel = _image_and_kernel(op)
    return None not in kernel and image[-1] in (None, kernel[-2]) and _padding(op) != "EXPLICIT"


def _is_dilated(op: tf.Operation) -> bool:
    return max(op.get_attr("dilations")) > 1


def _is_undilated(op: tf.Operation) -> bool:
    return _is_ordinary(op) and not _is_dilated(op)


def _channels_last(op: tf.Operation, inputs: Inputs) -> tf.Tensor:
    return layouts.with_channels_last(op.type, inputs, op.node_def.attr, partial(rebuilt, op))


def _by_space_to_batch(op: tf.Operation, inputs: Inputs) -> tf.Tensor:
    """Compute a dilated 2-D convolution, or one of its gradients, from an undilated one."""

    def undilated(tiles: tf.Tensor, axes: int, padding: str) -> tf.Tensor:
        return tf.nn.conv2d(tiles, kernel, [1] * 4, padding)

    # A convolution is linear, so its gradient for one operand does not depend on that operand.
    x = tf.zeros(inputs[0], inputs[1].dtype) if op.type == _OF_INPUT else inputs[0]
    kernel = tf.zeros(inputs[1], x.dtype) if op.type == _OF_FILTER else inputs[1]
    image, size = _image_and_kernel(op)
    x.set_shape(image)
    y = tf.nn.with_space_to_batch(x, op.get_attr("dilations")[1:3], _padding(op), undilated, size)
    if op.type == _FORWARD:
        return y
    return tf.gradients(y, x if op.type == _OF_INPUT else kernel, inputs[2])[0]


def _may_be_one_image(op: tf.Operation) -> bool:
    """With AVX2, a 2-D forward pass on a batch of one is 500 times slower than the same in 3-D."""
    (batch, *_, channels), kernel = _image_and_kernel(op)
    # Conv3D refuses groups. Code that makes them as it runs leaves sizes of both operands open.
    has_one_group = None not in kernel if channels is None else kernel[-2] in (None, channels)
    return (
        onednn_uses_avx2()
        and batch in (None, 1)
        and channels != 0
        and has_one_group
        and not _is_dilated(op)
        and op.outputs[0].dtype == tf.float32
    )


def _as_volume(op: tf.Operation, inputs: Inputs) -> tf.Tensor:
    x, padding = inputs[0], _padding(op)
    if padding == "EXPLICIT":
        x, padding = onednn.explicitly_padded(x, op), "VALID"
    x, kernel = tf.expand_dims(x, 1), tf.expand_dims(inputs[1], 0)
    return tf.squeeze(tf.nn.conv3d(x, kernel, [1, 1, *_strides(op), 1], padding), 1)


def _by_depth(op: tf.Operation, inputs: Inputs) -> tf.Tensor:
    """Compute a 3-D filter gradient as a 2-D one for each of the kernel's depths.

    The input is [B, D, H, W, C], and any of its sizes may be known only when it runs.
    """
    (x, _, dy), (step, *steps), (size, *rest) = inputs, _strides(op), _image_and_kernel(op)[1]
    reach = (tf.shape(dy)[1] - 1) * step + 1  # from the first slice that a tap reads to the last
    if _padding(op) == "SAME":
        total = tf.maximum(reach - 1 + size - tf.shape(x)[1], 0)
        x = tf.pad(x, [[0, 0], [total // 2, total - total // 2], [0, 0], [0, 0], [0, 0]])

    def as_maps(volume: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        maps = tf.reshape(volume, tf.concat([[-1], tf.shape(volume)[2:]], 0))
        maps.set_shape([None, *like.shape.with_rank(5).as_list()[2:]])
        return maps

    outputs, strides = as_maps(dy, dy), [1, *steps, 1]
    slices = [as_maps(x[:, tap : tap + reach : step], inputs[0]) for tap in range(size)]
    return tf.stack(
        [tf.nn.conv2d_backprop_filter(s, rest, outputs, strides, _padding(op)) for s in slices]
    )


def _is_smaller_than_kernel(op: tf.Operation) -> bool:
    """On such an input, oneDNN's gradients of a SAME convolution are up to 100 times slower."""
    image, kernel = _image_and_kernel(op)
    if None in image[1:3] or not _is_undilated(op) or _padding(op) != "SAME":
        return False
    return image[1] < kernel[0] or image[2] < kernel[1]


def _padded_first(op: tf.Operation, inputs: Inputs) -> tf.Tensor:
    """Compute a gradient of a SAME 2-D convolution from that of a VALID one."""
    image, kernel = _image_and_kernel(op)
    borders = [[0, 0], *same_borders(image[1:3], kernel[:2], _strides(op)), [0, 0]]
    valid = {"padding": tf.AttrValue(s=b"VALID")}
    if op.type == _OF_FILTER:
        return rebuilt(op, [tf.pad(inputs[0], borders), *inputs[1:]], valid)
    padded = rebuilt(op, [inputs[0] + [sum(pair) for pair in borders], *inputs[1:]], valid)
    return tf.slice(padded, [before for before, _ in borders], inputs[0])


def _product_form(op: tf.Operation) -> Any:
    """Return the function that gives this filter gradient faster by matrix products, or None."""
    if not (_is_undilated(op) and op.inputs[2].shape.is_fully_defined()):
        return None
    return product_form(op.inputs[0], op.outputs[0], _strides(op), _padding(op))


#: In order: an op that one rule builds is given to the others.
CPU_RULES = (
    Rule(
        "channels_last",
        layouts.OPS,
        lambda op: layouts.is_channels_first(op.type, op.node_def.attr),
        _channels_last,
    ),
    Rule(
        "subsampled",
        onednn.FILTER_GRADIENTS,
        lambda op: onednn.overruns_heap(op.type, op.outputs),
        lambda op, inputs: onednn.safe_filter_gradient(op.outputs[0], *inputs),
    ),
    Rule(
        "in_order",
        ["AddN"],
        lambda op: order_matters(op.type, op.inputs),
        lambda op, inputs: ordered_sum(inputs),
    ),
    Rule(
        "undilated",
        [_FORWARD, _OF_INPUT, _OF_FILTER],
        lambda op: _is_dilated(op) and _is_ordinary(op) and max(_strides(op)) == 1,
        _by_space_to_batch,
    ),
    Rule("as_volume", [_FORWARD], _may_be_one_image, _as_volume),
    Rule("by_depth", ["Conv3DBackpropFilterV2"], _is_undilated, _by_depth),
    Rule("padded", [_OF_INPUT, _OF_FILTER], _is_smaller_than_kernel, _padded_first),
    Rule(
        "as_products",
        [_OF_FILTER],
        lambda op: _product_form(op) is not None,
        lambda op, inputs: _product_form(op)(inputs[0], inputs[2], op.outputs[0].shape),
    ),
)
GPU_RULES = (
    Rule(
        "in_order",
        ["AddN"],
        lambda op: is_deterministic() and order_matters(op.type, op.inputs),
        lambda op, inputs: ordered_sum(inputs),
    ),
)


def is_gpu(device: str, by_default: bool = False) -> bool:
    """Return whether `device` names a GPU, or else `by_default` if it names no kind of device."""
    kind = tf.DeviceSpec.from_string(device).device_type
    return by_default if kind is None else kind == "GPU"


class Rewriters:
    """The rules for each device. `is_on_gpu(device)` tells the kinds apart.

    The rules in `first` apply on both kinds, before any other.
    """

    def __init__(self, is_on_gpu: Callable[[str], bool], first: Sequence[Rule] = ()) -> None:
        on_gpu, on_cpu = Rewriter([*first, *GPU_RULES]), Rewriter([*first, *CPU_RULES])
        self.of = cache(lambda device: on_gpu if is_on_gpu(device) else on_cpu)
