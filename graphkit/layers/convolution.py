"""2-D and 3-D convolutions, avoiding the forms that are slow or unsafe on a CPU."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.layers.convolution_gradients import (
    is_plain,
    pad_if_tiny,
    quick_gradients,
    same_borders,
)
from graphkit.processor import onednn_uses_avx2
from graphkit.tower.context import Context
from graphkit.tower.onednn import subsample

_LARGE_MATRIX, _LARGE_KERNEL = 2**20, 2**17  # values


def conv(
    context: Context,
    x: tf.Tensor,
    channels: int,
    size: int | Sequence[int],
    name: str,
    *,
    stride: int | Sequence[int] = 1,
    dilation: int = 1,
    padding: str = "SAME",
    bias: bool = True,
    initializer: Any = None,
) -> tf.Tensor:
    """Convolve x, [B, H, W, C] or [B, D, H, W, C], with `channels` filters of the given `size`.

    `size` and `stride` are one number, or one per spatial axis. `padding` is "SAME" or "VALID".
    `dilation` is the spacing of the kernel's taps, and above 1 needs a stride of 1. The result has
    `channels` last, and with "SAME" each spatial size is x's divided by the stride, rounded up.

    No activation follows. Variables, in the scope `name`: `weights` [*size, C, channels], from
    `initializer` or else Glorot-uniform, and with `bias` also `biases`, zero. `initializer` is what
    `tf.get_variable` takes, such as `tf.zeros_initializer()`.
    """
    size = _per_axis(size, x)
    with tf.variable_scope(name):
        kernel = tf.get_variable("weights", [*size, x.shape[-1], channels], initializer=initializer)
        y = convolve(context, x, kernel, stride=stride, dilation=dilation, padding=padding)
        return add_bias(y) if bias else y


def conv_transpose(
    context: Context,
    x: tf.Tensor,
    channels: int,
    size: int,
    name: str,
    *,
    stride: int = 2,
    initializer: Any = None,
) -> tf.Tensor:
    """Upsample x [B, H, W, C], of static shape, by a transposed convolution with SAME padding.

    Returns [B, H x stride, W x stride, channels]. Variables, in the scope `name`: `weights`
    [size, size, channels, C], from `initializer` or else Glorot-uniform, and `biases`, zero.
    `initializer` is what `tf.get_variable` takes, such as `tf.zeros_initializer()`.
    """
    batch, height, width, depth = x.shape
    with tf.variable_scope(name):
        kernel = tf.get_variable("weights", [size, size, channels, depth], initializer=initializer)
        shape = [batch, height * stride, width * stride, channels]
        x, kernel = (tf.cast(t, context.compute_dtype) for t in (x, tf.convert_to_tensor(kernel)))
        if size == 1 and stride > 1 and not (context.on_gpu or context.portable):
            # See `graphkit.tower.onednn`: mix the channels first, then put zeros in between.
            mixed = tf.tensordot(x, kernel[0, 0], [[3], [1]])[:, :, None, :, None]
            gaps = [[0, 0], [0, 0], [0, stride - 1], [0, 0], [0, stride - 1], [0, 0]]
            y = tf.reshape(tf.pad(mixed, gaps), shape)
        else:
            y = tf.nn.conv2d_transpose(x, kernel, shape, [1, stride, stride, 1], "SAME")
        return add_bias(tf.cast(y, tf.float32))


def add_bias(x: tf.Tensor) -> tf.Tensor:
    """Return x [..., C] plus the current scope's variable `biases` [C], which starts at zero."""
    biases = tf.get_variable("biases", [x.shape[-1]], initializer=tf.zeros_initializer())
    return tf.nn.bias_add(x, biases)


def convolve(
    context: Context,
    x: tf.Tensor,
    kernel: tf.Tensor,
    *,
    stride: int | Sequence[int] = 1,
    dilation: int = 1,
    padding: str = "SAME",
) -> tf.Tensor:
    """Convolve x, [B, H, W, in] or [B, D, H, W, in], with a given kernel [*size, in, out].

    `stride` is one number, or one per spatial axis. `padding` is "SAME" or "VALID". `dilation` is
    the spacing of the kernel's taps, and above 1 needs a stride of 1. The result has x's type and
    `out` channels, and with "SAME" each spatial size is x's divided by the stride, rounded up.

    This creates no variables, and chooses the ops that suit the tower's device.
    """
    kernel, dtype = tf.convert_to_tensor(kernel), x.dtype
    if context.compute_dtype != tf.float32:
        x, kernel = tf.cast(x, context.compute_dtype), tf.cast(kernel, context.compute_dtype)
    steps = _per_axis(stride, x)
    is_strided_pointwise = set(kernel.shape[:-2]) == {1} and max(steps) > 1
    if (
        is_strided_pointwise
        and isinstance(padding, str)
        and not (context.on_gpu or context.portable)
    ):
        x, steps = subsample(x, [1, *steps]), _per_axis(1, x)  # see `graphkit.tower.onednn`
    as_written = context.on_gpu or context.compiled or context.portable
    undilated = _native if as_written else partial(_on_cpu, training=context.training)
    is_static_volume = x.shape.rank == 5 and x.shape.is_fully_defined()
    # On a CPU dilation goes through space-to-batch: with `dilations=` the filter gradient is slow.
    if dilation == 1 and is_static_volume and is_plain(kernel, steps, padding) and context.portable:
        y = _volume_as_maps(x, kernel)
    elif dilation == 1:
        y = undilated(x, kernel, steps, padding)
    elif x.shape.rank == 4 and is_plain(kernel, steps, padding) and context.portable:
        # tf2onnx loses the padding, both of SAME with dilations and around space-to-batch.
        border = [[n // 2 * dilation] * 2 for n in kernel.shape[:2]]
        padded = tf.pad(x, [[0, 0], *border, [0, 0]])
        y = tf.nn.conv2d(padded, kernel, 1, "VALID", dilations=dilation)
    elif x.shape.rank == 4 and is_plain(kernel, steps, padding) and context.on_gpu:
        y = tf.nn.conv2d(x, kernel, 1, padding, dilations=dilation)
    elif x.shape.rank == 4 and is_plain(kernel, steps, padding):
        # Letting the convolution pad the border, rather than padding first, saves 20% of the time.
        rates = [dilation] * 2
        extra = [[0, -(x.shape[axis] or tf.shape(x)[axis]) % dilation] for axis in (1, 2)]
        tiles = undilated(tf.space_to_batch_nd(x, rates, extra), kernel, steps, padding)
        y = tf.batch_to_space_nd(tiles, rates, extra)
    else:
        y = tf.nn.convolution(x, kernel, padding, steps, _per_axis(dilation, x))
    return tf.cast(y, dtype)


def _per_axis(value: int | Sequence[int], x: tf.Tensor) -> list[int]:
    """Return `value` as a list with one entry for each spatial axis of x."""
    return [value] * (x.shape.rank - 2) if isinstance(value, int) else list(value)


def _native(x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str) -> tf.Tensor:
    """Convolve with TensorFlow's own 2-D or 3-D op. `steps` are the spatial strides."""
    op = tf.nn.conv2d if x.shape.rank == 4 else tf.nn.conv3d
    return op(x, kernel, [1, *steps, 1], padding)


def _volume_as_maps(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Compute a stride-1 SAME 3-D convolution as a 2-D one, which runtimes run far faster.

    Each depth slice of x [B, D, H, W, C] gets its neighbours as further channels.
    """
    (batch, depth), size = x.shape[:2], kernel.shape[0]
    rows = tf.pad(tf.reshape(x, [batch, depth, -1]), [[0, 0], [size // 2] * 2, [0, 0]])
    slices = [tf.reshape(rows[:, n : n + depth], [-1, *x.shape[2:]]) for n in range(size)]
    y = tf.nn.conv2d(tf.concat(slices, -1), tf.concat(tf.unstack(kernel), 2), 1, "SAME")
    return tf.reshape(y, [*x.shape[:-1], kernel.shape[-1]])


def _on_cpu(
    x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str, training: bool
) -> tf.Tensor:
    """Convolve channels-last x in 2-D or 3-D, avoiding oneDNN's slow reference code.

    `kernel` is [*size, in, out], and `steps` are the spatial strides. `training` says that
    gradients will be taken, so the form is chosen for their speed too.
    """
    static = x.shape.is_fully_defined()
    if static and set(steps) == set(kernel.shape[:-2]) == {1}:
        return _pointwise(x, kernel, training)
    if x.shape.rank == 5:
        is_quick = training and static and is_plain(kernel, steps, padding)
        with quick_gradients() if is_quick else nullcontext():
            return _native(x, kernel, steps, padding)
    if training and static and _kernel_outweighs(x, kernel, steps, padding):
        return _by_patches(x, kernel, steps, padding)
    if training and padding == "SAME":
        x, padding = pad_if_tiny(x, kernel.shape, steps)
    with quick_gradients() if training else nullcontext():
        if (x.shape[0] or 1) > 1:
            return _native(x, kernel, steps, padding)
        # With AVX2, a 2-D forward pass on a batch of one is 500 times slower than the same in 3-D.
        y = _native(tf.expand_dims(x, 1), tf.expand_dims(kernel, 0), [1, *steps], padding)
        return tf.squeeze(y, 1)


def _kernel_outweighs(x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str) -> bool:
    """Return whether the 2-D kernel is large, and larger than all of x's patches together.

    oneDNN would then spend its time reordering the kernel, so `_by_patches` is faster. `steps` are
    the two spatial strides.
    """
    return (
        padding in ("SAME", "VALID")
        and x.dtype == tf.float32
        and (kernel.shape.num_elements() or 0) >= _LARGE_KERNEL
        and x.shape[:-1].num_elements() <= kernel.shape[-1] * steps[0] * steps[1]
    )


def _by_patches(x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str) -> tf.Tensor:
    """Compute a 2-D convolution by im2col: one row per patch, times the kernel as a matrix.

    x is [B, H, W, in], of static shape, and `kernel` [height, width, in, out]. `steps` are the two
    spatial strides, and `padding` is "SAME" or "VALID".
    """
    count, size = x.shape[:-1].num_elements(), kernel.shape[:2].as_list()
    numbers = np.arange(count).reshape(x.shape[:-1])
    if padding == "SAME":
        borders = same_borders(x.shape[1:3], size, steps)
        numbers = np.pad(numbers, [[0, 0], *borders], constant_values=count)  # a pixel of zeros
    patches = np.lib.stride_tricks.sliding_window_view(numbers, size, (1, 2))
    patches = patches[:, :: steps[0], :: steps[1]]
    pixels = tf.pad(tf.reshape(x, [count, x.shape[-1]]), [[0, 1], [0, 0]])
    matrix = tf.reshape(kernel, [-1, kernel.shape[-1]])
    rows = tf.reshape(tf.gather(pixels, patches.ravel()), [-1, matrix.shape[0]])
    return tf.reshape(rows @ matrix, [*patches.shape[:3], kernel.shape[-1]])


def _pointwise(x: tf.Tensor, kernel: tf.Tensor, training: bool) -> tf.Tensor:
    """Compute a stride-1 convolution with a kernel of size 1 as a matrix product.

    In training with AVX2, a small kernel's gradient uses the convolution op instead.
    """
    inputs, outputs = kernel.shape[-2:]

    @tf.custom_gradient
    def product(rows: tf.Tensor, matrix: tf.Tensor) -> Any:
        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            maps, d_maps = (tf.reshape(t, [-1, *x.shape[-3:-1], t.shape[1]]) for t in (rows, dy))
            shape = [1, 1, inputs, outputs]
            d_kernel = tf.nn.conv2d_backprop_filter(maps, shape, d_maps, [1] * 4, "VALID")
            return tf.matmul(dy, matrix, transpose_b=True), tf.reshape(d_kernel, matrix.shape)

        return rows @ matrix, gradient

    is_small = inputs * outputs < _LARGE_MATRIX
    multiply = product if training and is_small and onednn_uses_avx2() else tf.matmul
    y = multiply(tf.reshape(x, [-1, inputs]), tf.reshape(kernel, [inputs, outputs]))
    return tf.reshape(y, [*x.shape[:-1], outputs])
