"""2-D and 3-D convolutions, avoiding the gradients that TensorFlow computes slowly on a CPU."""

from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.context import Context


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
    """Convolve x: [B, H, W, C] or [B, D, H, W, C]. No activation follows.

    Variables: `weights` [*size, C, channels], Glorot-uniform by default, and `biases`, zero.
    """
    size = _per_axis(size, x)
    with tf.variable_scope(name):
        kernel = tf.get_variable("weights", [*size, x.shape[-1], channels], initializer=initializer)
        y = convolve(context, x, kernel, stride=stride, dilation=dilation, padding=padding)
        return add_bias(y) if bias else y


def conv_transpose(
    context: Context, x: tf.Tensor, channels: int, size: int, name: str, *, stride: int = 2
) -> tf.Tensor:
    """[B, H, W, C] of static shape to [B, H x stride, W x stride, channels], with SAME padding.

    Variables: `weights` [size, size, channels, C] and `biases`.
    """
    batch, height, width, depth = x.shape
    with tf.variable_scope(name):
        kernel = tf.get_variable("weights", [size, size, channels, depth])
        shape = [batch, height * stride, width * stride, channels]
        return add_bias(tf.nn.conv2d_transpose(x, kernel, shape, [1, stride, stride, 1], "SAME"))


def add_bias(x: tf.Tensor) -> tf.Tensor:
    """Add the current scope's `biases` along the last axis."""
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
    """Convolve with a given kernel [*size, in, out], in the form that suits the tower's device."""
    kernel = tf.convert_to_tensor(kernel)
    steps = _per_axis(stride, x)
    if dilation > 1:
        # This goes through space-to-batch. With `dilations=`, the CPU's filter gradient either
        # is missing or runs at a hundredth of the speed.
        return tf.nn.convolution(x, kernel, padding, steps, _per_axis(dilation, x))
    if x.shape.rank == 4:
        return tf.nn.conv2d(x, kernel, [1, *steps, 1], padding)
    plain = set(steps) == {1} and padding == "SAME" and all(n % 2 for n in kernel.shape[:3])
    if plain and context.training and not context.on_gpu and x.shape.is_fully_defined():
        return _conv3d_fast_gradient(x, kernel)
    return tf.nn.conv3d(x, kernel, [1, *steps, 1], padding)


def _per_axis(value: int | Sequence[int], x: tf.Tensor) -> list[int]:
    return [value] * (x.shape.rank - 2) if isinstance(value, int) else list(value)


@tf.custom_gradient
def _conv3d_fast_gradient(x: tf.Tensor, kernel: tf.Tensor) -> Any:
    """Stride 1, SAME, odd sizes. oneDNN's own filter gradient is up to 100 times slower."""

    def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        flipped = tf.transpose(tf.reverse(kernel, [0, 1, 2]), [0, 1, 2, 4, 3])
        dx = tf.nn.conv3d(dy, flipped, [1] * 5, "SAME")
        # Each slab of the kernel along the first axis is a 2-D filter between shifted slices.
        depth, reach = x.shape[1], kernel.shape[0] // 2
        slabs = []
        for shift in range(-reach, reach + 1):
            if abs(shift) >= depth:
                slabs.append(tf.zeros(kernel.shape[1:], kernel.dtype))
                continue
            inputs = x[:, max(shift, 0) : depth + min(shift, 0)] if shift else x
            outputs = dy[:, max(-shift, 0) : depth + min(-shift, 0)] if shift else dy
            slabs.append(
                tf.nn.conv2d_backprop_filter(
                    tf.reshape(inputs, [-1, *x.shape[2:]]),
                    kernel.shape[1:],
                    tf.reshape(outputs, [-1, *x.shape[2:4], kernel.shape[-1]]),
                    [1] * 4,
                    "SAME",
                )
            )
        return dx, tf.stack(slabs)

    return tf.nn.conv3d(x, kernel, [1] * 5, "SAME"), gradient
