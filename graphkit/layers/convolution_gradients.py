"""Gradients of convolutions on a CPU, in the form that is quickest for their shapes.

With AVX2, oneDNN's filter gradients reach a third to two thirds of its forward pass's arithmetic
throughput, and in 3-D a hundredth. Its matrix products reach all of it, and the limits below say
where they are faster. With AVX-512, oneDNN's own 2-D kernel is the faster.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial

import tensorflow.compat.v1 as tf

from graphkit.processor import onednn_uses_avx2
from graphkit.tower.sums import ordered_sum

#: Below this many multiplications, the extra ops of another form cost more than it saves.
_MIN_MULTIPLICATIONS = 200_000_000
_NARROW, _WIDE = 32, 192  # channels
_LONG_ROW = 40  # pixels
_LARGE_VOLUME = 2**19  # values

Gradients = tuple[tf.Tensor, tf.Tensor]


def quick_gradients() -> AbstractContextManager[None]:
    """Return a context in which new Conv2D and Conv3D ops get this module's faster gradients.

    Unlike `tf.custom_gradient`, this adds no op.
    """
    overrides = {"Conv2D": "GraphkitConv2D", "Conv3D": "GraphkitConv3D"}
    return tf.get_default_graph().gradient_override_map(overrides)


def is_plain(kernel: tf.Tensor, steps: Sequence[int], padding: str) -> bool:
    """Return whether a convolution has stride 1, SAME padding and odd kernel sizes.

    Its output then lines up with its input. `steps` are the spatial strides.
    """
    return set(steps) == {1} and padding == "SAME" and all(n % 2 for n in kernel.shape[:-2])


def pad_if_tiny(x: tf.Tensor, size: Sequence[int], steps: Sequence[int]) -> tuple[tf.Tensor, str]:
    """Apply SAME padding explicitly if x [B, H, W, C] is smaller than the kernel's `size`.

    Returns the padded x and "VALID", or else x and "SAME": the input and padding to convolve with.
    `steps` are the strides. On such small inputs oneDNN's gradients are up to 100 times slower.
    """
    sides = x.shape[1:3]
    if not sides.is_fully_defined() or all(n >= k for n, k in zip(sides, size[:2], strict=True)):
        return x, "SAME"
    return tf.pad(x, [[0, 0], *same_borders(sides, size[:2], steps), [0, 0]]), "VALID"


def same_borders(
    sides: Sequence[int], size: Sequence[int], steps: Sequence[int]
) -> list[list[int]]:
    """Return the [before, after] that SAME padding adds to each spatial axis.

    `sides` are the input's lengths, `size` the kernel's, and `steps` the strides.
    """
    axes = zip(sides, size, steps, strict=True)
    totals = [max(k - (n % step or step), 0) for n, k, step in axes]
    return [[total // 2, total - total // 2] for total in totals]


@tf.RegisterGradient("GraphkitConv2D")
def _conv2d_gradients(op: tf.Operation, dy: tf.Tensor) -> Gradients:
    """Return the gradients of a Conv2D op's input and kernel."""
    x, kernel = op.inputs
    return _gradients_2d(x, kernel, _like_output(op, dy), *_strides_and_padding(op))


@tf.RegisterGradient("GraphkitConv3D")
def _conv3d_gradients(op: tf.Operation, dy: tf.Tensor) -> Gradients:
    """Return the gradients of a Conv3D op's input and kernel.

    The op must satisfy `is_plain`, or be a 2-D convolution on volumes of depth 1.
    """
    (x, kernel), (steps, padding) = op.inputs, _strides_and_padding(op)
    dy = _like_output(op, dy)
    if x.shape[1] == kernel.shape[0] == 1:
        flat = tf.squeeze(x, 1), tf.squeeze(kernel, 0), tf.squeeze(dy, 1)
        dx, d_kernel = _gradients_2d(*flat, steps[1:], padding)
        return tf.expand_dims(dx, 1), tf.expand_dims(d_kernel, 0)
    flipped = tf.transpose(tf.reverse(kernel, [0, 1, 2]), [0, 1, 2, 4, 3])
    return tf.nn.conv3d(dy, flipped, [1] * 5, "SAME"), _filter_gradient_3d(
        _after_gradient(dy, x), dy, kernel.shape
    )


def _like_output(op: tf.Operation, dy: tf.Tensor | tf.IndexedSlices) -> tf.Tensor:
    """Return the gradient `dy` as a dense tensor with the static shape of `op`'s output.

    A gradient that comes from `tf.gather` is sparse, and has no static shape.
    """
    dense = tf.convert_to_tensor(dy)
    dense.set_shape(op.outputs[0].shape)
    return dense


def _strides_and_padding(op: tf.Operation) -> tuple[list[int], str | list[list[int]]]:
    """Return a convolution op's spatial strides, and its padding as `tf.nn.conv2d` takes it."""
    steps, padding = op.get_attr("strides")[1:-1], op.get_attr("padding").decode()
    if padding != "EXPLICIT":
        return steps, padding
    borders = op.get_attr("explicit_paddings")
    return steps, [borders[start : start + 2] for start in range(0, len(borders), 2)]


def _after_gradient(dy: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Return x, delayed until the gradient `dy` is computed.

    Copies of x would otherwise be made in the forward pass, and kept in memory.
    """
    with tf.control_dependencies([dy]):
        return tf.identity(x)


def _gradients_2d(
    x: tf.Tensor, kernel: tf.Tensor, dy: tf.Tensor, steps: list[int], padding: str | list[list[int]]
) -> Gradients:
    """Return the gradients of a 2-D convolution's input x and kernel, given its output's, `dy`.

    `steps` are the two spatial strides. `padding` is "SAME", "VALID", or a [before, after] pair for
    each of x's four axes.
    """
    strides = [1, *steps, 1]
    dx = tf.nn.conv2d_backprop_input(tf.shape(x), kernel, dy, strides, padding)
    if isinstance(padding, str) and (form := product_form(x, kernel, steps, padding)):
        return dx, form(_after_gradient(dy, x), dy, kernel.shape)
    return dx, tf.nn.conv2d_backprop_filter(x, tf.shape(kernel), dy, strides, padding)


def product_form(
    x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str
) -> Callable[[tf.Tensor, tf.Tensor, tf.TensorShape], tf.Tensor] | None:
    """Choose a function (x, dy, kernel shape) that gives the filter gradient by matrix products.

    `steps` are the two spatial strides. Returns None if TensorFlow's own op should be used for this
    convolution.
    """
    if not (onednn_uses_avx2() and x.shape.is_fully_defined() and x.dtype == tf.float32):
        return None
    if kernel.shape[:2] != [3, 3] or not is_plain(kernel, steps, padding):
        return None
    if x.shape[:-1].num_elements() * (kernel.shape.num_elements() or 0) < _MIN_MULTIPLICATIONS:
        return None
    if (channels := min(kernel.shape[2:].as_list())) >= _WIDE:
        return _as_one_product
    return _tap_by_tap if channels >= _NARROW and x.shape[2] >= _LONG_ROW else None


def _flatten_padded(maps: tf.Tensor) -> tf.Tensor:
    """Flatten [B, H, W, C] to [pixels, C], with a zero after each row and a zero row per image.

    A pixel's neighbour under a 3x3 kernel is then always the same number of places away.
    """
    return tf.reshape(tf.pad(maps, [[0, 0], [0, 1], [0, 1], [0, 0]]), [-1, maps.shape[-1]])


def _rows(x: tf.Tensor, start: int, count: int) -> tf.Tensor:
    """Return `x[start : start + count]`. A slice along the first axis shares its input's memory."""
    rest = x.shape.rank - 1
    return x if count == x.shape[0] else tf.slice(x, [start] + [0] * rest, [count] + [-1] * rest)


def _tap_by_tap(x: tf.Tensor, dy: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Return the gradient of a 3x3 kernel of `shape`, by one matrix product per kernel position.

    All nine read the same two buffers, made from the input x and the output's gradient `dy`.
    """
    line = int(x.shape[2]) + 1
    inputs, outputs = _flatten_padded(x), _flatten_padded(dy)
    count = int(outputs.shape[0]) - line - 1  # only zeros follow
    x_from, dy_from = (cache(partial(_rows, t, count=count)) for t in (inputs, outputs))
    shifts = [down * line + right for down in (-1, 0, 1) for right in (-1, 0, 1)]
    taps = [tf.matmul(x_from(max(n, 0)), dy_from(max(-n, 0)), transpose_a=True) for n in shifts]
    return tf.reshape(tf.stack(taps), shape)


def _as_one_product(x: tf.Tensor, dy: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Return the gradient of a 3x3 kernel of `shape`, by a single matrix product.

    That is the input x in its three vertical shifts, times the output's gradient `dy` in its three
    horizontal ones. With many channels, those copies cost little beside the product.
    """

    def shifted(maps: tf.Tensor, step: int) -> tf.Tensor:
        pixels, reach = _flatten_padded(maps), abs(step)
        padded = tf.pad(pixels, [[reach, reach], [0, 0]])
        return tf.concat([_rows(padded, reach + n * step, pixels.shape[0]) for n in (-1, 0, 1)], 1)

    product = tf.matmul(shifted(x, int(x.shape[2]) + 1), shifted(dy, -1), transpose_a=True)
    return tf.transpose(tf.reshape(product, [3, shape[2], 3, shape[3]]), [0, 2, 1, 3])


def _filter_gradient_3d(x: tf.Tensor, dy: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    """Return the gradient of a 3-D kernel of `shape`, as one 2-D filter gradient per depth offset.

    Each is between shifted depth slices of the input x and of the output's gradient `dy`.
    """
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
