"""Gradients of convolutions on a CPU, in the form that is quickest for their shapes.

With AVX2, oneDNN's filter gradients run at a third to two thirds of its forward rate, and in 3-D at
a hundredth. Its matrix products run at the full rate, and the limits below say where they pay. With
AVX-512 its own 2-D kernel is the quicker.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial

import tensorflow.compat.v1 as tf

from graphkit.processor import onednn_uses_avx2
from graphkit.tower.sums import ordered_sum

#: Below so many multiplications, the extra ops of another form cost more than it saves.
_WORTH_IT = 200_000_000
_NARROW, _WIDE = 32, 192  # channels
_LONG_ROW = 40  # pixels
_LARGE_VOLUME = 2**19  # values

Gradients = tuple[tf.Tensor, tf.Tensor]


def quick_gradients() -> AbstractContextManager[None]:
    """For the convolutions built inside. Unlike `tf.custom_gradient`, this adds no op."""
    overrides = {"Conv2D": "GraphkitConv2D", "Conv3D": "GraphkitConv3D"}
    return tf.get_default_graph().gradient_override_map(overrides)


def is_plain(kernel: tf.Tensor, steps: Sequence[int], padding: str) -> bool:
    """Stride 1, SAME and odd sizes: the output lines up with the input."""
    return set(steps) == {1} and padding == "SAME" and all(n % 2 for n in kernel.shape[:-2])


def pad_if_tiny(x: tf.Tensor, size: Sequence[int], steps: Sequence[int]) -> tuple[tf.Tensor, str]:
    """Spell out SAME padding for maps [B, H, W, C] smaller than the kernel. Returns the mode left.

    On such maps oneDNN's gradients are up to a hundred times slower.
    """
    sides = x.shape[1:3]
    if not sides.is_fully_defined() or all(n >= k for n, k in zip(sides, size[:2], strict=True)):
        return x, "SAME"
    return tf.pad(x, [[0, 0], *same_borders(sides, size[:2], steps), [0, 0]]), "VALID"


def same_borders(
    sides: Sequence[int], size: Sequence[int], steps: Sequence[int]
) -> list[list[int]]:
    """What SAME padding adds before and after each axis."""
    axes = zip(sides, size, steps, strict=True)
    totals = [max(k - (n % step or step), 0) for n, k, step in axes]
    return [[total // 2, total - total // 2] for total in totals]


@tf.RegisterGradient("GraphkitConv2D")
def _of_conv2d(op: tf.Operation, dy: tf.Tensor) -> Gradients:
    x, kernel = op.inputs
    return _planar(x, kernel, _like_output(op, dy), *_strides_and_padding(op))


@tf.RegisterGradient("GraphkitConv3D")
def _of_conv3d(op: tf.Operation, dy: tf.Tensor) -> Gradients:
    """Of a plain convolution, or of a 2-D one on volumes of depth 1."""
    (x, kernel), (steps, padding) = op.inputs, _strides_and_padding(op)
    dy = _like_output(op, dy)
    if x.shape[1] == kernel.shape[0] == 1:
        flat = tf.squeeze(x, 1), tf.squeeze(kernel, 0), tf.squeeze(dy, 1)
        dx, d_kernel = _planar(*flat, steps[1:], padding)
        return tf.expand_dims(dx, 1), tf.expand_dims(d_kernel, 0)
    flipped = tf.transpose(tf.reverse(kernel, [0, 1, 2]), [0, 1, 2, 4, 3])
    return tf.nn.conv3d(dy, flipped, [1] * 5, "SAME"), _by_slabs(_once(dy, x), dy, kernel.shape)


def _like_output(op: tf.Operation, dy: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
    """Dense and of known shape, which the gradient of a `tf.gather` is not."""
    dense = tf.convert_to_tensor(dy)
    dense.set_shape(op.outputs[0].shape)
    return dense


def _strides_and_padding(op: tf.Operation) -> tuple[list[int], str | list[list[int]]]:
    steps, padding = op.get_attr("strides")[1:-1], op.get_attr("padding").decode()
    if padding != "EXPLICIT":
        return steps, padding
    borders = op.get_attr("explicit_paddings")
    return steps, [borders[start : start + 2] for start in range(0, len(borders), 2)]


def _once(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """x, when dy is there. Copies of it would otherwise be made in the forward pass, and kept."""
    with tf.control_dependencies([dy]):
        return tf.identity(x)


def _planar(
    x: tf.Tensor, kernel: tf.Tensor, dy: tf.Tensor, steps: list[int], padding: str | list[list[int]]
) -> Gradients:
    strides = [1, *steps, 1]
    dx = tf.nn.conv2d_backprop_input(tf.shape(x), kernel, dy, strides, padding)
    if isinstance(padding, str) and (form := _product_form(x, kernel, steps, padding)):
        return dx, form(_once(dy, x), dy, kernel.shape)
    return dx, tf.nn.conv2d_backprop_filter(x, tf.shape(kernel), dy, strides, padding)


def _product_form(
    x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str
) -> Callable[[tf.Tensor, tf.Tensor, tf.TensorShape], tf.Tensor] | None:
    if not (onednn_uses_avx2() and x.shape.is_fully_defined() and x.dtype == tf.float32):
        return None
    if kernel.shape[:2] != [3, 3] or not is_plain(kernel, steps, padding):
        return None
    if x.shape[:-1].num_elements() * (kernel.shape.num_elements() or 0) < _WORTH_IT:
        return None
    if (channels := min(kernel.shape[2:])) >= _WIDE:
        return _as_one_product
    return _tap_by_tap if channels >= _NARROW and x.shape[2] >= _LONG_ROW else None


def _in_one_line(maps: tf.Tensor) -> tf.Tensor:
    """[B, H, W, C] to [pixels, C], with a zero after each row and a row of them after each map.

    A pixel's neighbour under a 3x3 kernel is then always the same number of places away.
    """
    return tf.reshape(tf.pad(maps, [[0, 0], [0, 1], [0, 1], [0, 0]]), [-1, maps.shape[-1]])


def _rows(x: tf.Tensor, start: int, count: int) -> tf.Tensor:
    """Along the first axis, where a slice shares its input's memory."""
    rest = x.shape.rank - 1
    return x if count == x.shape[0] else tf.slice(x, [start] + [0] * rest, [count] + [-1] * rest)


def _tap_by_tap(x: tf.Tensor, dy: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """A product for each of the nine taps, all on the same two buffers."""
    line = x.shape[2] + 1
    inputs, outputs = _in_one_line(x), _in_one_line(dy)
    count = outputs.shape[0] - line - 1  # only zeros follow
    x_from, dy_from = (cache(partial(_rows, t, count=count)) for t in (inputs, outputs))
    shifts = [down * line + right for down in (-1, 0, 1) for right in (-1, 0, 1)]
    taps = [tf.matmul(x_from(max(n, 0)), dy_from(max(-n, 0)), transpose_a=True) for n in shifts]
    return tf.reshape(tf.stack(taps), shape)


def _as_one_product(x: tf.Tensor, dy: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """x in its three vertical shifts, times dy in its three horizontal ones.

    With many channels, those copies are small beside the product.
    """

    def shifted(maps: tf.Tensor, step: int) -> tf.Tensor:
        pixels, reach = _in_one_line(maps), abs(step)
        padded = tf.pad(pixels, [[reach, reach], [0, 0]])
        return tf.concat([_rows(padded, reach + n * step, pixels.shape[0]) for n in (-1, 0, 1)], 1)

    product = tf.matmul(shifted(x, x.shape[2] + 1), shifted(dy, -1), transpose_a=True)
    return tf.transpose(tf.reshape(product, [3, shape[2], 3, shape[3]]), [0, 2, 1, 3])


def _by_slabs(x: tf.Tensor, dy: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Each slab of a 3-D kernel along its first axis is a 2-D filter between shifted slices."""
    batch, depth, reach = x.shape[0], x.shape[1], shape[0] // 2
    inputs, outputs = (tf.reshape(t, [-1, *t.shape[2:]]) for t in (x, dy))

    def between(inputs: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        inputs, padding = pad_if_tiny(inputs, shape[1:], [1, 1])
        return tf.nn.conv2d_backprop_filter(inputs, shape[1:], outputs, [1] * 4, padding)

    def slab(shift: int) -> tf.Tensor:
        count, first, second = depth - abs(shift), max(shift, 0), max(-shift, 0)
        if count <= 0:
            return tf.zeros(shape[1:], x.dtype)
        if not shift:
            return between(inputs, outputs)
        if batch > 1 and x.shape[1:].num_elements() < _LARGE_VOLUME:
            copies = x[:, first : first + count], dy[:, second : second + count]
            return between(*(tf.reshape(t, [-1, *t.shape[2:]]) for t in copies))
        return ordered_sum(  # one example at a time, which needs no copies
            [
                between(_rows(inputs, start + first, count), _rows(outputs, start + second, count))
                for start in range(0, batch * depth, depth)
            ]
        )

    return tf.stack([slab(shift) for shift in range(-reach, reach + 1)])
