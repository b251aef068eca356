"""Batch normalisation over all axes but the last, with the batch statistics of `moments.py`."""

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
    """Normalise x [..., C] by the batch in training, and otherwise by the moving statistics.

    The statistics are per channel, and the result has x's shape. `decay` is the share of a moving
    statistic's old value that each update keeps, and `epsilon` is added to the variance.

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
        update_moving_average(context, mean, batch.mean, decay)
        update_moving_average(
            context, variance, batch.unbiased_variance if unbiased else batch.variance, decay
        )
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
    """Fold a `batch_norm` into the preceding convolution, and return the new kernel and biases.

    `x` [B, H, W, C], `kernel` and `biases` [channels] are the convolution's. The new kernel has the
    old one's shape, and the new biases are [channels]. x is read only for the batch's statistics,
    in training unless `frozen`, and the kernel must then be [1, 1, C, channels].

    The variables, in the scope `name`, are `batch_norm`'s. `decay` is the share of a moving
    statistic's old value that each update keeps, and `epsilon` is added to the variance.
    """
    with tf.variable_scope(name, auxiliary_name_scope=False):
        gamma, beta, mean, variance = batch_norm_variables(kernel.shape[-1], frozen=frozen)
    if context.training and not frozen:
        if kernel.shape[:-2] != [1, 1]:
            raise ValueError(f"Batch statistics fold only into a 1x1 kernel, not {kernel.shape}.")
        batch_mean, batch_variance = moments_of_product(context, x, kernel[0, 0])
        batch_mean = batch_mean if biases is None else batch_mean + biases
        update_moving_average(context, mean, batch_mean, decay)
        update_moving_average(context, variance, batch_variance, decay)
        mean, variance = batch_mean, batch_variance
    gain = gamma * tf.rsqrt(variance + epsilon)
    return kernel * gain, beta - mean * gain if biases is None else (biases - mean) * gain + beta


def normalise(x: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor, scaling: Scaling) -> tf.Tensor:
    """Return x [..., C] normalised by a given `mean` and `variance` [C], as inference does."""
    gain = scaling.gain * tf.rsqrt(variance + scaling.epsilon)
    return tf.nn.bias_add(x * gain, scaling.offset - mean * gain)


def batch_norm_variables(
    channels: int, *, scale: bool = True, frozen: bool = False
) -> tuple[tf.Tensor, tf.Tensor, tf.Variable, tf.Variable]:
    """Get or create the current scope's gamma, beta, moving mean and moving variance.

    Each is [channels]. Without `scale`, gamma is constant ones. `frozen` makes none trainable.
    """

    def weight(name: str, initializer: tf.initializers.constant) -> tf.Variable:
        return tf.get_variable(name, [channels], initializer=initializer, trainable=not frozen)

    gamma = weight("gamma", tf.ones_initializer()) if scale else tf.ones([channels])
    beta = weight("beta", tf.zeros_initializer())
    mean = statistic("moving_mean", (channels,), 0.0)
    return gamma, beta, mean, statistic("moving_variance", (channels,), 1.0)


def update_moving_average(
    context: Context,
    average: tf.Variable,
    value: tf.Tensor,
    decay: float | tf.Tensor,
    read: tf.Tensor | None = None,
) -> tf.Tensor:
    """Have the update move the moving `average` towards `value`, and return its next value.

    That is `decay` x old + (1 - `decay`) x `value`. `read` is the old value, if the caller has read
    it already.
    """
    old = tf.convert_to_tensor(average) if read is None else read
    share = context._constant(1.0 - decay) if isinstance(decay, float) else 1.0 - decay
    moved = old - share * (old - value)
    context.update(average, moved)
    return moved
