"""Other ways to write a convolution. Each gives its gradients too, by `Convolution.derived_from`.

Each form takes the input x [B, *sides, C] and the kernel. The function before it says when it pays.
"""

import math

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.kernels.convolution import OF_FILTER, OF_INPUT, Convolution, Size, sizes_of
from graphkit.processor import onednn_uses_avx2
from graphkit.tf_private import set_gradient_function

_LARGE_MATRIX, _LARGE_KERNEL = 2**20, 2**17  # values
#: What to assume of a batch that is known only at run time.
_USUAL_BATCH = 8
#: The most that patches may be larger than their input, if that may be large itself.
_MAX_GROWTH = 4
_FEW_CHANNELS, _VECTOR = 4, 8  # channels
_LONGEST_KERNEL = 14  # taps along one axis


def is_dilated(conv: Convolution) -> bool:
    """TensorFlow's own gradients refuse dilation, and oneDNN's are 100 times slower with it."""
    return conv.is_dilated and all(conv.kernel)


def by_space_to_batch(conv: Convolution, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolve, without dilation, each of the interleaved grids that a dilated kernel reads."""
    # Letting the convolution pad the border, rather than padding first, saves 20% of the time.
    x, padding = (x, "SAME") if conv.is_plain else (conv.padded(x), "VALID")
    sides = sizes_of(x)[1:-1]
    extra = [[0, -side % rate] for side, rate in zip(sides, conv.rates, strict=True)]
    tiles = tf.space_to_batch_nd(x, conv.rates, extra)
    tiles.set_shape([*[None] * (conv.axes + 1), conv.image[-1]])
    y = conv.undilated(tiles, kernel, [1] * conv.axes, padding)
    y = tf.batch_to_space_nd(y, conv.rates, extra)
    if max(conv.strides) == 1:
        return y
    return y[(slice(None), *(slice(None, None, stride) for stride in conv.strides))]


def is_pointwise(conv: Convolution) -> bool:
    """A matrix product reorders nothing. With AVX2, a small filter gradient is quicker as it is."""
    if not conv.is_ordinary or conv.padding == "EXPLICIT" or {*conv.size, *conv.strides} != {1}:
        return False
    return not (conv.op.type in OF_FILTER and onednn_uses_avx2() and conv.weights < _LARGE_MATRIX)


def as_product(conv: Convolution, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    inputs, outputs = conv.kernel[-2:]
    y = _reshaped(x, [-1, inputs]) @ _reshaped(kernel, [inputs, outputs])
    return _reshaped(y, _shape_like(x, [*conv.sides, outputs]))


def kernel_outweighs(conv: Convolution) -> bool:
    """oneDNN would spend its time on reordering a kernel that is larger than all the patches."""
    if not (conv.is_ordinary and all(conv.image[1:]) and conv.dtype == tf.float32):
        return False
    if conv.weights < _LARGE_KERNEL or max(conv.size) == 1:
        return False
    places = math.prod(_output_sides(conv))
    if conv.batch is None and places * math.prod(conv.size) > _MAX_GROWTH * math.prod(conv.sides):
        return False
    return 0 < (conv.batch or _USUAL_BATCH) * places <= conv.kernel[-1]


def by_patches(conv: Convolution, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolve by im2col: one row per patch, times the kernel as a matrix."""
    count, (inputs, outputs) = math.prod(conv.sides), conv.kernel[-2:]
    numbers = np.arange(count, dtype=np.int32).reshape(conv.sides)
    numbers = np.pad(numbers, conv.borders(conv.sides), constant_values=count)  # a pixel of zeros
    patches = np.lib.stride_tricks.sliding_window_view(numbers, conv.size)
    patches = patches[tuple(slice(None, None, stride) for stride in conv.strides)]
    pixels = tf.pad(_reshaped(x, [-1, count, inputs]), [[0, 0], [0, 1], [0, 0]])
    rows = _reshaped(tf.gather(pixels, patches.ravel(), axis=1), [-1, conv.weights // outputs])
    y = rows @ _reshaped(kernel, [-1, outputs])
    return _reshaped(y, _shape_like(x, [*_output_sides(conv), outputs]))


def _output_sides(conv: Convolution) -> list[int]:
    axes = zip(conv.sides, conv.borders(conv.sides), conv.size, conv.strides, strict=True)
    return [
        max((side + sum(border) - size) // stride + 1, 0) for side, border, size, stride in axes
    ]


def strides_past_the_end(conv: Convolution) -> bool:
    """oneDNN has only slow code for a stride longer than the kernel, if the output is one wide."""
    if not all(conv.kernel) or not all(conv.sides) or conv.is_depthwise or conv.is_dilated:
        return False
    return _output_sides(conv)[-1] == 1 and conv.strides[-1] > conv.size[-1]


def cropped(conv: Convolution, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    read = conv.padded(x)[..., : conv.size[-1], :]
    return conv.undilated(read, kernel, [*conv.strides[:-1], 1], "VALID")


def may_be_one_image(conv: Convolution) -> bool:
    """With AVX2, a 2-D forward pass on a batch of one is 500 times slower than the same in 3-D."""
    # Conv3D refuses groups. Code that makes them as it runs leaves sizes of both operands open.
    channels, inputs = conv.image[-1], conv.kernel[-2]
    has_one_group = None not in conv.kernel if channels is None else inputs in (None, channels)
    return (
        onednn_uses_avx2()
        and conv.batch in (None, 1)
        and channels != 0
        and has_one_group
        and not conv.is_dilated
        and conv.dtype == tf.float32
    )


def as_volume(conv: Convolution, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    x, padding = (conv.padded(x), "VALID") if conv.padding == "EXPLICIT" else (x, conv.padding)
    x, kernel = tf.expand_dims(x, 1), tf.expand_dims(kernel, 0)
    return tf.squeeze(tf.nn.conv3d(x, kernel, [1, 1, *conv.strides, 1], padding), 1)


def lacks_quick_gradient(conv: Convolution) -> bool:
    """Return whether oneDNN may have only slow code for this gradient of a 2-D convolution.

    The conditions are wider than oneDNN's own, which no call reveals. `tests/kernels` checks them.
    """
    if not all(conv.kernel) or conv.is_dilated or conv.dtype not in (tf.float32, tf.bfloat16):
        return False
    if conv.has_one_group:
        is_narrow = conv.kernel[-2] <= _FEW_CHANNELS  # as when a generator makes its picture
        return is_narrow if conv.op.type in OF_INPUT else max(conv.size) > _LONGEST_KERNEL
    groups = conv.kernel[-2] if conv.is_depthwise else conv.image[-1] // conv.kernel[-2]
    inputs, outputs = (
        (1, conv.kernel[-1]) if conv.is_depthwise else (conv.kernel[-2], conv.kernel[-1] // groups)
    )
    if max(conv.size) > _LONGEST_KERNEL:
        return True
    if conv.op.type in OF_INPUT and max(conv.strides) > 1 and (inputs, outputs) != (1, 1):
        return bool(inputs % _VECTOR or outputs % _VECTOR) or min(conv.size) < max(conv.strides)
    return onednn_uses_avx2() and (inputs == 3 or (inputs == 1 and groups % _VECTOR != 0))


def is_grouped(conv: Convolution) -> bool:
    return not (conv.has_one_group or conv.is_depthwise)


def group_by_group(conv: Convolution, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Write a grouped convolution as a depthwise one if it can be, or else as one per group."""
    x, groups = conv.padded(x), conv.image[-1] // conv.kernel[-2]
    down, across = conv.strides
    if conv.kernel[-2] == 1 and (
        down == across or (conv.sides[0] == conv.size[0] == 1 and conv.padding != "EXPLICIT")
    ):
        kernel = _reshaped(kernel, [*conv.size, groups, -1])
        return tf.nn.depthwise_conv2d_native(x, kernel, [1, across, across, 1], "VALID")
    pairs = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
    return tf.concat([conv.undilated(*pair, conv.strides, "VALID") for pair in pairs], -1)


def without_onednn(conv: Convolution, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """State the padding as numbers, which makes TensorFlow keep the gradients from oneDNN."""
    is_known = all(conv.sides)
    x, borders = (x, conv.borders(conv.sides)) if is_known else (conv.padded(x), [[0, 0]] * 2)
    x, kernel = tf.cast(x, tf.float32), tf.cast(kernel, tf.float32)  # bfloat16 would be emulated
    return tf.cast(conv.undilated(x, kernel, conv.strides, [[0, 0], *borders, [0, 0]]), conv.dtype)


def pads_slowly(conv: Convolution) -> bool:
    """oneDNN's gradients take no padding given as numbers.

    With SAME, they are up to 100 times slower on an input that is smaller than the kernel.
    """
    if not all(conv.kernel) or conv.is_dilated or conv.padding == "VALID":
        return False
    if_unknown = conv.op.type in OF_FILTER and onednn_uses_avx2()
    axes = zip(conv.sides, conv.size, strict=True)
    return conv.padding == "EXPLICIT" or any(
        size > 1 and (if_unknown if side is None else side < size) for side, size in axes
    )


def padded_first(conv: Convolution, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return conv.undilated(conv.padded(x), kernel, conv.strides, "VALID")


def _shape_like(x: tf.Tensor, rest: list[int | None]) -> list[Size] | tf.Tensor:
    """Return the shape [B, *rest], which takes the batch and each other unknown length from x.

    Grappler follows lengths through slices and their concatenation, though not through indexing.
    If it lost them, a ResNet's sums would keep their terms for the backward pass.
    """
    sizes = [x.shape.as_list()[0], *rest]
    if None not in sizes:
        return sizes
    shape = tf.shape(x)
    parts = [tf.slice(shape, [n], [1]) if size is None else [size] for n, size in enumerate(sizes)]
    return tf.concat(parts, 0)


def _reshaped(x: tf.Tensor, shape: list[Size] | tf.Tensor) -> tf.Tensor:
    """Reshape x. The usual gradient would have x computed, only to learn one unknown length."""
    result, static = tf.reshape(x, shape), x.shape.as_list()
    if static.count(None) == 1 and 0 not in static:
        back = [size or -1 for size in static]
        set_gradient_function(result.op, lambda _, dy: [tf.reshape(dy, back), None])
    return result
