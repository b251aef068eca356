"""Gradients of convolutions, in forms that are quicker on a CPU than their own kernels.

With AVX2, oneDNN's filter gradients reach a third to two thirds of its forward pass's arithmetic
throughput, and in 3-D a hundredth. Its matrix products reach all of it, and the limits below say
where they are faster. With AVX-512, oneDNN's own 2-D kernel is the faster.

Each form takes the op's three inputs, of which the last is the output's gradient `dy`. The function
before it says when to use it.
"""

import math
from functools import cache, partial

import tensorflow.compat.v1 as tf

from graphkit.kernels.convolution import Convolution, Inputs, Size, after, sizes_of
from graphkit.processor import onednn_uses_avx2
from graphkit.tower.sums import ordered_sum

#: Below this many multiplications, the extra ops of another form cost more than it saves.
_MIN_MULTIPLICATIONS = 200_000_000
_NARROW, _WIDE = 32, 192  # channels
_LONG_ROW = 40  # pixels
_LARGE_VOLUME = 2**19  # values


def is_plain_with_avx2(conv: Convolution) -> bool:
    return onednn_uses_avx2() and conv.is_ordinary and conv.is_plain


def by_flipped_kernel(conv: Convolution, inputs: Inputs) -> tf.Tensor:
    """Compute a 3-D input gradient as a forward pass, which is half as fast again."""
    flipped = tf.transpose(tf.reverse(inputs[1], [0, 1, 2]), [0, 1, 2, 4, 3])
    return tf.nn.conv3d(inputs[2], flipped, [1] * 5, "SAME")


def _suits_products(conv: Convolution) -> bool:
    if not (is_plain_with_avx2(conv) and conv.size == [3, 3] and all(conv.sides)):
        return False
    multiplications = (conv.batch or 1) * math.prod(conv.sides) * conv.weights
    return conv.dtype == tf.float32 and conv.batch != 0 and multiplications >= _MIN_MULTIPLICATIONS


def is_wide(conv: Convolution) -> bool:
    """With many channels, copies of the operands cost little beside their product."""
    return _suits_products(conv) and min(conv.kernel[-2:]) >= _WIDE


def as_one_product(conv: Convolution, inputs: Inputs) -> tf.Tensor:
    """Compute the gradient of a 3x3 kernel by a single matrix product.

    That is the input in its three vertical shifts, times `dy` in its three horizontal ones.
    """

    def shifted(pixels: tf.Tensor, step: int) -> tf.Tensor:
        count, reach = sizes_of(pixels)[0], abs(step)
        padded = tf.pad(pixels, [[reach, reach], [0, 0]])
        return tf.concat([_rows(padded, reach + n * step, count) for n in (-1, 0, 1)], 1)

    x, dy = _flat_operands(conv, inputs)
    product = tf.matmul(shifted(x, conv.sides[1] + 1), shifted(dy, -1), transpose_a=True)
    return tf.transpose(tf.reshape(product, [3, conv.kernel[2], 3, conv.kernel[3]]), [0, 2, 1, 3])


def has_long_rows(conv: Convolution) -> bool:
    return _suits_products(conv) and min(conv.kernel[-2:]) >= _NARROW and conv.sides[1] >= _LONG_ROW


def tap_by_tap(conv: Convolution, inputs: Inputs) -> tf.Tensor:
    """Compute the gradient of a 3x3 kernel by nine matrix products on the same two buffers."""
    line, (x, dy) = conv.sides[1] + 1, _flat_operands(conv, inputs)
    if conv.batch is None:  # which may be 0, and leave too few pixels to shift
        x, dy = (
            tf.pad(t, [[0, tf.maximum(line + 1 - tf.shape(t)[0], 0)], [0, 0]]) for t in (x, dy)
        )
    count = sizes_of(dy)[0] - line - 1  # only zeros follow
    x_from, dy_from = (cache(partial(_rows, t, count=count)) for t in (x, dy))
    shifts = [down * line + right for down in (-1, 0, 1) for right in (-1, 0, 1)]
    taps = [tf.matmul(x_from(max(n, 0)), dy_from(max(-n, 0)), transpose_a=True) for n in shifts]
    return tf.reshape(tf.stack(taps), conv.kernel)


def _flat_operands(conv: Convolution, inputs: Inputs) -> list[tf.Tensor]:
    """Return the input and `dy` as [pixels, C], with a zero after each row and each column.

    A pixel's neighbour under a 3x3 kernel is then always the same number of places away.
    """
    x, _, dy = inputs
    flat = []
    for maps, channels in zip((after(dy, x), dy), conv.kernel[-2:], strict=True):
        maps.set_shape([conv.batch, *conv.sides, channels])
        flat.append(tf.reshape(tf.pad(maps, [[0, 0], [0, 1], [0, 1], [0, 0]]), [-1, channels]))
    return flat


def _rows(x: tf.Tensor, start: int, count: Size) -> tf.Tensor:
    """Return `x[start : start + count]`. A slice along the first axis shares its input's memory."""
    rest = x.shape.rank - 1
    return tf.slice(x, [start] + [0] * rest, [count] + [-1] * rest)


def by_depth(conv: Convolution, inputs: Inputs) -> tf.Tensor:
    """Compute a 3-D filter gradient as a 2-D one for each of the kernel's depths.

    Each is between the depth slices of the input that this tap reads, and those of `dy`.
    """
    x, dy = conv.shaped(after(inputs[2], inputs[0]), conv.image), conv.shaped(inputs[2], [None] * 5)
    (step, *steps), (size, *flat_kernel), depth = conv.strides, conv.kernel, conv.sides[0]

    def as_maps(volume: tf.Tensor) -> tf.Tensor:
        maps = tf.reshape(volume, [-1, *sizes_of(volume)[2:]])
        return conv.shaped(maps, [None, *volume.shape.as_list()[2:]])

    def between(maps: tf.Tensor, d_maps: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv2d_backprop_filter(maps, flat_kernel, d_maps, [1, *steps, 1], conv.padding)

    is_large = all(conv.image) and (conv.batch == 1 or math.prod(conv.image[1:]) >= _LARGE_VOLUME)
    maps, d_maps = as_maps(x), as_maps(dy)
    if not (is_large and conv.is_plain):
        before, behind = conv.borders(sizes_of(x)[1:-1])[0]
        padded = tf.pad(x, [[0, 0], [before, behind], [0, 0], [0, 0], [0, 0]])
        padded.set_shape([conv.batch, None, *conv.image[2:]])
        first = tf.range(sizes_of(dy)[1]) * step
        # Gathering copies whole slices, and a strided slice one value at a time.
        taps = [as_maps(tf.gather(padded, first + tap, axis=1)) for tap in range(size)]
        return tf.stack([between(tap, d_maps) for tap in taps])

    def slab(shift: int) -> tf.Tensor:
        count, first, second = depth - abs(shift), max(shift, 0), max(-shift, 0)
        if count <= 0:
            return tf.zeros(flat_kernel, conv.dtype)
        if not shift:
            return between(maps, d_maps)
        return ordered_sum(  # one example at a time, which needs no copies
            [
                between(_rows(maps, start + first, count), _rows(d_maps, start + second, count))
                for start in range(0, conv.batch * depth, depth)
            ]
        )

    return tf.stack([slab(tap - size // 2) for tap in range(size)])
