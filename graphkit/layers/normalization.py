"""Batch normalisation. Statistics are per tower, over all axes but the last."""

import tensorflow.compat.v1 as tf

from graphkit.tower.context import Context
from graphkit.tower.variables import statistic


def batch_norm(
    context: Context,
    x: tf.Tensor,
    name: str,
    *,
    decay: float | tf.Tensor = 0.99,
    epsilon: float = 1e-3,
    scale: bool = True,
    frozen: bool = False,
    unbiased: bool = False,
) -> tf.Tensor:
    """Normalise by the batch in training, and otherwise by the moving statistics.

    Variables: `gamma` (with `scale`), `beta`, `moving_mean` and `moving_variance`. A `frozen`
    layer always uses the moving statistics and trains nothing. The moving variance follows the
    batch's biased variance, or with `unbiased` that times n / (n - 1).
    """
    channels = x.shape[-1]
    with tf.variable_scope(name):
        gamma, beta, mean, variance = batch_norm_variables(channels, scale=scale, frozen=frozen)
        if frozen or not context.training:
            gain = gamma * tf.rsqrt(variance + epsilon)
            return tf.nn.bias_add(x * gain, beta - mean * gain)
        images = x if x.shape.rank == 4 else tf.reshape(x, [1, -1, 1, channels])
        y, batch_mean, batch_variance = tf.nn.fused_batch_norm(images, gamma, beta, epsilon=epsilon)
        if not unbiased:  # the fused op reports the unbiased estimate
            count = x.shape.num_elements() // channels
            batch_variance *= max(count - 1, 1) / count
        context.update(mean, follow(mean, batch_mean, decay))
        context.update(variance, follow(variance, batch_variance, decay))
        return y if x.shape.rank == 4 else tf.reshape(y, x.shape)


def batch_norm_variables(
    channels: int, *, scale: bool = True, frozen: bool = False
) -> tuple[tf.Tensor, tf.Tensor, tf.Variable, tf.Variable]:
    """The current scope's gamma (ones without `scale`), beta, moving mean and moving variance."""

    def weight(name: str, initializer: tf.initializers.constant) -> tf.Variable:
        return tf.get_variable(name, [channels], initializer=initializer, trainable=not frozen)

    gamma = weight("gamma", tf.ones_initializer()) if scale else tf.ones([channels])
    beta = weight("beta", tf.zeros_initializer())
    mean = statistic("moving_mean", (channels,), 0.0)
    return gamma, beta, mean, statistic("moving_variance", (channels,), 1.0)


def follow(average: tf.Tensor, value: tf.Tensor, decay: float | tf.Tensor) -> tf.Tensor:
    """The next value of a moving average."""
    average = tf.convert_to_tensor(average)
    return average - (1.0 - decay) * (average - value)
