"""Batch normalisation, over all axes but the last. `moments` says over which examples."""

import tensorflow.compat.v1 as tf

from graphkit.layers.moments import BatchMoments, Scaling, moments_of_product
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
    with tf.variable_scope(name):
        gamma, beta, mean, variance = batch_norm_variables(x.shape[-1], scale=scale, frozen=frozen)
        scaling = Scaling(gamma, beta, epsilon)
        if frozen or not context.training:
            return normalise(x, mean, variance, scaling)
        batch = BatchMoments(context, x, scaling)
        follow(context, mean, batch.mean, decay)
        follow(context, variance, batch.unbiased_variance if unbiased else batch.variance, decay)
        return batch.normalised()


def fold_batch_norm(
    context: Context,
    x: tf.Tensor,
    kernel: tf.Tensor,
    name: str,
    *,
    biases: tf.Tensor | None = None,
    decay: float | tf.Tensor = 0.99,
    epsilon: float = 1e-3,
    frozen: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The kernel and biases of one convolution that equals the given one and its `batch_norm`.

    The variables are `batch_norm`'s. x [B, H, W, C] is read only where that would take the batch's
    statistics, and the kernel must then be [1, 1, C, channels].
    """
    with tf.variable_scope(name, auxiliary_name_scope=False):
        gamma, beta, mean, variance = batch_norm_variables(kernel.shape[-1], frozen=frozen)
    if context.training and not frozen:
        if kernel.shape[:-2] != [1, 1]:
            raise ValueError(f"Batch statistics fold only into a 1x1 kernel, not {kernel.shape}.")
        batch_mean, batch_variance = moments_of_product(context, x, kernel[0, 0])
        batch_mean = batch_mean if biases is None else batch_mean + biases
        follow(context, mean, batch_mean, decay)
        follow(context, variance, batch_variance, decay)
        mean, variance = batch_mean, batch_variance
    gain = gamma * tf.rsqrt(variance + epsilon)
    return kernel * gain, beta - mean * gain if biases is None else (biases - mean) * gain + beta


def normalise(x: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor, scaling: Scaling) -> tf.Tensor:
    """By given statistics, as inference does."""
    gain = scaling.gain * tf.rsqrt(variance + scaling.epsilon)
    return tf.nn.bias_add(x * gain, scaling.offset - mean * gain)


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


def follow(
    context: Context,
    average: tf.Variable,
    value: tf.Tensor,
    decay: float | tf.Tensor,
    read: tf.Tensor | None = None,
) -> tf.Tensor:
    """Have a moving average move towards `value` with the update. Returns what it will be.

    `read` is its present value, if the caller has that already.
    """
    old = tf.convert_to_tensor(average) if read is None else read
    share = context._constant(1.0 - decay) if isinstance(decay, float) else 1.0 - decay
    moved = old - share * (old - value)
    context.update(average, moved)
    return moved
