"""The CNN that turns each pair of neighbouring frames into a vector."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf

from graphkit import Context, shared_on_purpose
from graphkit.layers import conv, dropout
from graphkit.stages.odometry.options import ModelOptions

_SCOPE = "cnn_layer/cnn_over_timesteps/cnn_model"
_LAYERS_PER_RECOMPUTATION = 3
_LEAK = 0.2


class _Layer(NamedTuple):
    name: str
    size: tuple[int, int] | int
    stride: tuple[int, int] | int
    channels: int
    keep: float = 1.0  # dropout's keep probability
    activated: bool = True


_LIDAR = (
    _Layer("conv_1", (1, 7), 1, 64),
    _Layer("conv_2", (1, 5), (1, 2), 128),
    _Layer("conv_3", (3, 5), 2, 240),
    _Layer("conv_4", 3, 2, 450, 0.9),
    _Layer("conv_5", 3, 2, 450, 0.8),
    _Layer("conv_6", 3, (1, 2), 600, 0.7, activated=False),
)
_FLOWNET = (
    _Layer("conv_1", 7, 2, 64),
    _Layer("conv_2", 5, 2, 128),
    _Layer("conv_3", 5, 2, 256),
    _Layer("conv_3_1", 3, 1, 256),
    _Layer("conv_4", 3, 2, 512, 0.9),
    _Layer("conv_4_1", 3, 1, 512, 0.9),
    _Layer("conv_5", 3, 2, 512, 0.8),
    _Layer("conv_5_1", 3, 1, 512, 0.8),
    _Layer("conv_6", 3, 2, 1024, 0.7, activated=False),
)


def encode(
    context: Context, frames: tf.Tensor, options: ModelOptions
) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
    """Encode each neighbouring pair of frames [T + 1, B, H, W, C] as features [T, B, D].

    The features are flattened by channel, row and column. Also returns images for TensorBoard, by
    layer name: channel 0 after the first and the last layer, for the first pair.
    """
    steps, batch = frames.shape[0] - 1, frames.shape[1]
    layers = _FLOWNET if options.is_camera else _LIDAR
    x = pairs = _pairs(frames, options)
    with tf.variable_scope(_SCOPE):
        for start in range(0, len(layers), _LAYERS_PER_RECOMPUTATION):
            block = layers[start : start + _LAYERS_PER_RECOMPUTATION]
            x = context.recompute(partial(_apply, context, options, block), x)
        with shared_on_purpose():
            first = _apply(context, options, layers[:1], pairs[:1])
    images = {"conv_1": first[..., :1], "conv_6": x[:1, ..., :1]}
    features = tf.reshape(tf.transpose(x, [0, 3, 1, 2]), [batch, steps, -1])
    return tf.transpose(features, [1, 0, 2]), images


def _pairs(frames: tf.Tensor, options: ModelOptions) -> tf.Tensor:
    """Stack neighbouring frames [T + 1, B, H, W, C] into scaled pairs [B * T, H, W, 2 * C].

    The result is batch-major, since dropout needs each example's rows to be adjacent.
    """
    _, batch, height, width, channels = frames.shape
    if options.is_camera:
        frames = tf.cast(frames, tf.float32) / 255 - 0.5
    frames = tf.transpose(tf.reshape(frames, [-1, batch, height * width * channels]), [1, 0, 2])
    earlier, later = (
        tf.reshape(part, [-1, height, width, channels]) for part in (frames[:, :-1], frames[:, 1:])
    )
    if options.is_camera:  # FlowNet's weights expect blue first
        earlier, later = tf.reverse(earlier, [3]), tf.reverse(later, [3])
    if options.normalise:
        # Motion shows in a small difference between large values, except at edges, where the
        # difference is huge and says little.
        gain, change_gain = (4.0, 8.0) if options.is_camera else ([0.05, 2.0], [0.5, 2.0])
        earlier, later = earlier * gain, 2 * tf.tanh((later - earlier) * change_gain)
    return tf.concat([earlier, later], axis=3)


def _apply(
    context: Context, options: ModelOptions, layers: Sequence[_Layer], x: tf.Tensor
) -> tf.Tensor:
    """Apply `layers` to x [N, H, W, C], each a convolution with its activation and dropout."""
    for layer in layers:
        channels = max(1, round(layer.channels * options.channel_scale))
        x = conv(context, x, channels, layer.size, layer.name, stride=layer.stride)
        if layer.activated:
            x = _leaky_relu(x) if options.is_camera else tf.nn.relu(x)
        if options.dropout:
            x = dropout(context, x, layer.keep, layer.name)
    return x


@tf.custom_gradient
def _leaky_relu(x: tf.Tensor) -> Any:
    """Apply a leaky ReLU whose gradient is computed from the output.

    The built-in gradient reads the input, which oneDNN's fusion removes. The body returns the
    output and its gradient function to the decorator, so a caller gets only the output, a tensor
    shaped like `x`.
    """
    y = tf.nn.leaky_relu(x, _LEAK)
    return y, lambda dy: tf.raw_ops.LeakyReluGrad(gradients=dy, features=y, alpha=_LEAK)
