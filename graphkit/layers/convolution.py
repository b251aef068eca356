"""2-D and 3-D convolutions.

`graphkit.kernels` makes them quick on a CPU. The choices here are for graphs that may run without
it: an export, or a script's own session.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tower.context import Context

#: The name of a convolution op that is built for training on a CPU.
OF_LAYER = "layer_convolution"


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
            # See `graphkit.kernels.heap`: mix the channels first, then put zeros in between.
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
        x = x[(slice(None), *(slice(None, None, step) for step in steps))]  # see `kernels.heap`
        steps = _per_axis(1, x)
    as_written = context.on_gpu or context.compiled or context.portable
    on_cpu = _for_training if context.training else _for_any_session
    undilated = _native if as_written else on_cpu
    # The output then lines up with the input.
    is_plain = set(steps) == {1} and padding == "SAME" and all(n % 2 for n in kernel.shape[:-2])
    is_static_volume = x.shape.rank == 5 and x.shape.is_fully_defined()
    # On a CPU dilation goes through space-to-batch: with `dilations=` the filter gradient is slow.
    if dilation == 1 and is_static_volume and is_plain and context.portable:
        y = _volume_as_maps(x, kernel)
    elif dilation == 1:
        y = undilated(x, kernel, steps, padding)
    elif x.shape.rank == 4 and is_plain and context.portable:
        # tf2onnx loses the padding, both of SAME with dilations and around space-to-batch.
        border = [[n // 2 * dilation] * 2 for n in kernel.shape[:2]]
        padded = tf.pad(x, [[0, 0], *border, [0, 0]])
        y = tf.nn.conv2d(padded, kernel, 1, "VALID", dilations=dilation)
    elif x.shape.rank == 4 and is_plain and context.on_gpu:
        y = tf.nn.conv2d(x, kernel, 1, padding, dilations=dilation)
    elif x.shape.rank == 4 and is_plain:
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


def _native(
    x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str, name: str | None = None
) -> tf.Tensor:
    """Convolve with TensorFlow's own 2-D or 3-D op. `steps` are the spatial strides."""
    op = tf.nn.conv2d if x.shape.rank == 4 else tf.nn.conv3d
    return op(x, kernel, [1, *steps, 1], padding, name=name)


def _for_training(x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str) -> tf.Tensor:
    """Build the plain op, under the name by which `build_towers` knows that it may replace it."""
    return _native(x, kernel, steps, padding, OF_LAYER)


def _volume_as_maps(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Compute a stride-1 SAME 3-D convolution as a 2-D one, which runtimes run far faster.

    Each depth slice of x [B, D, H, W, C] gets its neighbours as further channels.
    """
    (batch, depth), size = x.shape[:2], kernel.shape[0]
    rows = tf.pad(tf.reshape(x, [batch, depth, -1]), [[0, 0], [size // 2] * 2, [0, 0]])
    slices = [tf.reshape(rows[:, n : n + depth], [-1, *x.shape[2:]]) for n in range(size)]
    y = tf.nn.conv2d(tf.concat(slices, -1), tf.concat(tf.unstack(kernel), 2), 1, "SAME")
    return tf.reshape(y, [*x.shape[:-1], kernel.shape[-1]])


def _for_any_session(x: tf.Tensor, kernel: tf.Tensor, steps: list[int], padding: str) -> tf.Tensor:
    """Convolve in a form whose forward pass is quick on every CPU, in plain TensorFlow too."""
    if x.shape.is_fully_defined() and set(steps) == set(kernel.shape[:-2]) == {1}:
        inputs, outputs = kernel.shape[-2:]
        y = tf.reshape(x, [-1, inputs]) @ tf.reshape(kernel, [inputs, outputs])
        return tf.reshape(y, [*x.shape[:-1], outputs])
    if x.shape.rank == 5 or (x.shape[0] or 1) > 1:
        return _native(x, kernel, steps, padding)
    # With AVX2, a 2-D forward pass on a batch of one is 500 times slower than the same in 3-D.
    y = _native(tf.expand_dims(x, 1), tf.expand_dims(kernel, 0), [1, *steps], padding)
    return tf.squeeze(y, 1)
