"""The moments of a batch. Every normalising layer takes them from `batch_moments`."""

from typing import NamedTuple

import tensorflow.compat.v1 as tf

from graphkit.tower.context import Context


class Scaling(NamedTuple):
    """How a layer normalises: (x - mean) / sqrt(variance + epsilon) x gain + offset."""

    gain: tf.Tensor
    offset: tf.Tensor
    epsilon: float


class Moments(NamedTuple):
    mean: tf.Tensor
    variance: tf.Tensor
    #: x after a `Scaling`, which always divides by the biased variance.
    normalised: tf.Tensor | None = None


def batch_moments(
    context: Context, x: tf.Tensor, then: Scaling | tf.Tensor, *, unbiased: bool = False
) -> Moments:
    """The moments of each channel over this tower's x [N, H, W, C], of static shape.

    They are always taken together with what the layer does next, which spares a pass over x. With
    a `Scaling` they are x's own. With a matrix [C, D] they are those of x times it, a product that
    is never formed. The variance is biased, or with `unbiased` that times n / (n - 1).
    """
    if not isinstance(then, Scaling):
        mean, variance = _of_product(x, then)
        return Moments(mean, variance / _bias(x) if unbiased else variance)
    none = context._constant(())
    y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=then.gain, offset=then.offset, mean=none, variance=none, epsilon=then.epsilon
    )
    return Moments(mean, variance if unbiased else variance * context._constant(_bias(x)), y)


def as_images(x: tf.Tensor) -> tf.Tensor:
    """[..., C] as the [N, H, W, C] that the fused op takes."""
    return x if x.shape.rank == 4 else tf.reshape(x, [1, -1, 1, x.shape[-1]])


def shaped_like(y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The inverse of `as_images`."""
    return y if x.shape.rank == 4 else tf.reshape(y, x.shape)


def _bias(x: tf.Tensor) -> float:
    count = x.shape.num_elements() // x.shape[-1]
    return max(count - 1, 1) / count


def _of_product(x: tf.Tensor, matrix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    rows = tf.reshape(x, [-1, x.shape[-1]])
    mean = tf.reduce_mean(rows, axis=0)
    # Scaled before the product, whose sum would overflow in half precision.
    centred = tf.nn.bias_add(rows, -mean) * rows.shape[0] ** -0.5
    covariance = tf.matmul(centred, centred, transpose_a=True)
    variance = tf.reduce_sum(matrix * tf.matmul(covariance, matrix), axis=0)
    return tf.matmul(mean[None], matrix)[0], tf.maximum(variance, 0.0)
