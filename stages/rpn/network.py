"""The PointNet, which maps the points of a region to an objectness logit and an offset."""

import tensorflow.compat.v1 as tf

from graphkit import Context, layers, schedules
from graphkit.stages.rpn.options import ModelOptions

SCOPE = "rpn/RoarNet_3D_RPN"
EPSILON = 1e-3


def norm_decay(step: tf.Tensor, every: int) -> tf.Tensor:
    """Return batch norm's decay: 0.5 at first, with 1 - decay halved every `every` steps.

    The decay is capped at 0.99.
    """
    return tf.minimum(0.99, 1.0 - schedules.exponential(step, 0.5, 0.5, every))


def point_net(
    context: Context, points: tf.Tensor, options: ModelOptions, decay: tf.Tensor | float = 0.99
) -> tf.Tensor:
    """Build the network and return its raw outputs [B, 4], which `decode` interprets.

    `points` [B, N, 3] are in metres from each region's centre. `decay` is batch norm's. The columns
    are the logits of the objectness and of the offsets along x, y and z.
    """
    *narrow, widest = options.point_widths

    def activate(x: tf.Tensor, layer: str) -> tf.Tensor:
        return tf.nn.relu(
            layers.batch_norm(context, x, f"{layer}/bn", decay=decay, epsilon=EPSILON)
        )

    def describe_points(x: tf.Tensor) -> tf.Tensor:
        for number, width in enumerate(narrow, 1):
            x = activate(layers.conv(context, x, width, 1, f"conv{number}"), f"conv{number}")
        return x

    def describe_region(x: tf.Tensor) -> tf.Tensor:
        return pooled_layer(context, x, widest, f"conv{len(narrow) + 1}", decay)

    with tf.variable_scope(SCOPE):
        x = context.recompute(describe_points, tf.expand_dims(points, 1))
        x = context.recompute(describe_region, x)
        for number, width in enumerate(options.dense_widths, 1):
            x = activate(layers.dense(context, x, width, f"fc{number}"), f"fc{number}")
            x = layers.dropout(context, x, options.dropout_keep, f"dropout{number}")
        return layers.dense(context, x, 4, f"fc{len(options.dense_widths) + 1}")


def pooled_layer(
    context: Context, x: tf.Tensor, width: int, name: str, decay: tf.Tensor | float
) -> tf.Tensor:
    """Apply a linear map, batch norm, ReLU and max over points: [B, 1, N, C] to [B, width].

    `name` is the variable scope, and `decay` is batch norm's.

    Done in that order, each step would pass over the network's largest tensor. But the moments of a
    linear map's output follow from those of its narrower input, so the norm's scale is folded into
    the weights. Its shift and the ReLU are monotonic, so they are applied after the maximum.
    """
    with tf.variable_scope(name):
        weights = tf.get_variable("weights", [1, 1, x.shape[-1], width])
        biases = tf.get_variable("biases", [width], initializer=tf.zeros_initializer())
        kernel, shift = layers.fold_batch_norm(
            context, x, weights, "bn", biases=biases, decay=decay, epsilon=EPSILON
        )
    mapped = layers.convolve(context, x, kernel)
    if context.training:  # pooling has a cheaper gradient than reduce_max, but needs a static N
        largest = tf.nn.max_pool2d(mapped, [1, x.shape[2]], 1, "VALID")[:, 0, 0]
    else:
        largest = tf.reduce_max(mapped, axis=[1, 2])
    return tf.nn.relu(largest + shift)


def decode(raw: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Convert raw outputs [B, 4] to the objectness [B] in 0..1 and the offsets [B, 3] in -1..1.

    Multiply the offsets by `RpnConfig.reaches` to get metres.
    """
    return tf.sigmoid(raw[:, 0]), 2.0 * tf.sigmoid(raw[:, 1:]) - 1.0
