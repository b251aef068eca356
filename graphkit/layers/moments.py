"""The mean and variance of a batch. Every normalising layer takes them from here."""

from functools import cached_property
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf

from graphkit.tower.context import Context

#: The name of a fused op whose moments are pooled with the other towers'.
POOLED = "pooled_moments"


class Scaling(NamedTuple):
    """A normalisation's parameters: (x - mean) / sqrt(variance + epsilon) x gain + offset."""

    gain: tf.Tensor
    offset: tf.Tensor
    epsilon: float


class BatchMoments:
    """Each channel's `mean` and biased `variance` over x [..., C], and x normalised by them.

    The moments are over this tower's x, or with `--sync-batch-norm` over all towers'. Do not use
    them in a loss: the fused op gives them no gradient. `usual` is the default scaling of
    `normalised`, which on one tower comes from the same op as the moments.
    """

    def __init__(self, context: Context, x: tf.Tensor, usual: Scaling) -> None:
        self._context, self._x, self._usual = context, x, usual
        self._count = x.shape.num_elements() // x.shape[-1]
        # Grappler cancels a GPU's changes of layout from layer to layer, but not across a reshape.
        is_volume = x.shape.rank == 5 and context.on_gpu
        self._format = "NDHWC" if is_volume else "NHWC"
        self._maps = x if x.shape.rank == 4 or is_volume else tf.reshape(x, [1, -1, 1, x.shape[-1]])

    @property
    def mean(self) -> tf.Tensor:
        return self._pooled[0] if self._context._exchanges else self._first.batch_mean

    @property
    def variance(self) -> tf.Tensor:
        return self._pooled[1] if self._context._exchanges else self._own_variance

    @property
    def unbiased_variance(self) -> tf.Tensor:
        if exchanges := self._context._exchanges:
            return self.variance / _bias(self._count * exchanges.towers)
        return self._first.batch_variance if self._count > 1 else self._own_variance

    def normalised(
        self, gain: tf.Tensor | None = None, offset: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Return x normalised by the moments, times `gain` [C], plus `offset` [C].

        Give both or neither. The default is the `usual` scaling.
        """
        context, usual = self._context, self._usual
        scaling = usual if gain is None else Scaling(gain, offset, usual.epsilon)
        if context._exchanges:
            scaling = self._as_own(scaling)
        if scaling is usual:
            y = self._first.y
        elif context._exchanges and self._count == 1:
            y = tf.reshape(scaling.offset, self._maps.shape)
        elif context.on_gpu:
            y = self._rescaled(scaling.gain, scaling.offset)
        else:  # on a CPU, a second fused pass takes half the time of a separate scaling
            y = self._fused(scaling).y
        return y if self._maps is self._x else tf.reshape(y, self._x.shape)

    @cached_property
    def _first(self) -> Any:
        """The outputs of the fused op with the `usual` scaling, including this tower's moments.

        They are a named tuple with `y`, `batch_mean` [C] and the unbiased `batch_variance` [C].
        """
        return self._fused(self._usual)

    @cached_property
    def _own_variance(self) -> tf.Tensor:
        """The biased variance [C] over this tower alone."""
        if self._count == 1:  # cuDNN divides by n - 1
            return tf.zeros(self._x.shape[-1:])
        return self._first.batch_variance * self._context._constant(_bias(self._count))

    def _fused(self, scaling: Scaling, *given: tf.Tensor) -> Any:
        """Build a fused batch norm of x, and return all the op's outputs.

        It normalises by this tower's moments, or by a `given` mean and variance. The result is a
        named tuple with `y`, which is the normalised x in the op's 4-D or 5-D shape, and
        `batch_mean` and `batch_variance`, each [C].
        """
        mean, variance = given or [self._context._constant(())] * 2
        return tf.raw_ops.FusedBatchNormV3(
            x=self._maps,
            scale=scaling.gain,
            offset=scaling.offset,
            mean=mean,
            variance=variance,
            epsilon=scaling.epsilon,
            data_format=self._format,
            is_training=not given,
            name=POOLED if self._context._exchanges else None,
        )

    def _rescaled(self, gain: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
        """Return x normalised with another gain and offset, reusing the first op's moments."""
        first, epsilon = self._first, self._usual.epsilon

        @tf.custom_gradient
        def rescale(maps: tf.Tensor, gain: tf.Tensor, offset: tf.Tensor, *given: tf.Tensor) -> Any:
            def gradient(dy: tf.Tensor) -> Any:
                found = tf.raw_ops.FusedBatchNormGradV3(
                    y_backprop=dy,
                    x=maps,
                    scale=gain,
                    reserve_space_1=first.reserve_space_1,
                    reserve_space_2=first.reserve_space_2,
                    reserve_space_3=first.reserve_space_3,
                    epsilon=epsilon,
                    data_format=self._format,
                )
                return *found[:3], None, None  # x's gradient includes the moments' part

            return self._fused(Scaling(gain, offset, epsilon), *given).y, gradient

        return rescale(self._maps, gain, offset, first.batch_mean, self._own_variance)

    @cached_property
    def _own(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The tower's own mean and biased variance [C], with the gradient the fused op lacks."""
        if (count := self._count) == 1:
            mean = tf.reshape(self._x, [-1])
            return mean, self._own_variance

        @tf.custom_gradient
        def moments(maps: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> Any:
            def gradient(d_mean: tf.Tensor, d_variance: tf.Tensor) -> Any:
                # (x - mean) x 2 d_variance / n + d_mean / n, in one pass.
                line = Scaling(d_variance * (2 / count), d_mean / count, 1.0)
                return self._fused(line, mean, tf.zeros_like(mean)).y, None, None

            return (tf.identity(mean), tf.identity(variance)), gradient

        return moments(self._maps, self._first.batch_mean, self._own_variance)

    @cached_property
    def _pooled(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and biased variance over all towers."""
        return pooled(self._context, *self._own)

    def _as_own(self, scaling: Scaling) -> Scaling:
        """Convert a `scaling` by the pooled moments into an equal one by this tower's moments."""
        (own_mean, own_variance), (mean, variance) = self._own, self._pooled
        gain = scaling.gain * tf.rsqrt(variance + scaling.epsilon)
        own_gain = gain * tf.sqrt(own_variance + scaling.epsilon)
        return Scaling(own_gain, scaling.offset + gain * (own_mean - mean), scaling.epsilon)


def moments_of_product(
    context: Context, x: tf.Tensor, matrix: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the mean and biased variance [D] of x [..., C] times `matrix` [C, D].

    The product itself is never computed. With `--sync-batch-norm` they are over all towers.
    """
    rows = tf.reshape(x, [-1, x.shape[-1]])
    mean = tf.reduce_mean(rows, axis=0)
    # Scaled before the product, whose sum would overflow in half precision.
    centred = tf.nn.bias_add(rows, -mean) * rows.shape[0] ** -0.5
    covariance = tf.matmul(centred, centred, transpose_a=True)
    variance = tf.reduce_sum(matrix * tf.matmul(covariance, matrix), axis=0)
    own = tf.matmul(mean[None], matrix)[0], tf.maximum(variance, 0.0)
    return pooled(context, *own) if context._exchanges else own


def pooled(context: Context, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the mean and biased variance [C] over all towers, given this tower's, also [C].

    Every tower must have equally many values. In float64, the mean square loses no digit of the
    variance, so one exchange is enough.
    """
    dtype = mean.dtype
    mean, variance = tf.unstack(tf.cast(tf.stack([mean, variance]), tf.float64))
    mean, square = tf.unstack(context.over_towers(tf.stack([mean, variance + tf.square(mean)])))
    return tf.cast(mean, dtype), tf.cast(tf.maximum(square - tf.square(mean), 0), dtype)


def _bias(count: int) -> float:
    """Return the factor that turns the unbiased variance of `count` values into the biased one."""
    return max(count - 1, 1) / count
