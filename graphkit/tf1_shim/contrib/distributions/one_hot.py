"""Distributions over one-hot vectors [..., K], and their relaxations (Gumbel-softmax)."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops.distributions.util import get_logits_and_probs

from graphkit.tf1_shim.contrib.distributions.base import Distribution, Mapped, positive


class OneHotCategorical(Distribution):
    """`Categorical`, with one-hot values."""

    def __init__(
        self,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = tf.int32,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "OneHotCategorical",
    ) -> None:
        arguments = dict(locals())
        self._index = tf.distributions.Categorical(logits, probs, validate_args=validate_args)
        self.logits, self.probs = self._index.logits, self._index.probs
        self.event_size = self._index.event_size
        super().__init__(arguments, self.logits, 1, has_gradient=False, dtype=dtype)

    def _one_hot(self, indices: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(indices, self.event_size, dtype=self.dtype)

    def _sample_n(self, n: Any, seed: int | None = None) -> tf.Tensor:
        return self._one_hot(self._index.sample(n, seed))

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        labels = tf.stop_gradient(self._broadcast(tf.cast(value, self.logits.dtype)))
        logits = self.logits + tf.zeros_like(labels)
        return -tf.nn.softmax_cross_entropy_with_logits_v2(labels, logits)

    def _entropy(self) -> tf.Tensor:
        return self._index.entropy()

    def _mode(self) -> tf.Tensor:
        return self._one_hot(self._index.mode())

    def _variance(self) -> tf.Tensor:
        return self.probs * (1 - self.probs)

    def _covariance(self) -> tf.Tensor:
        return tf.matrix_diag(self.probs) - self.probs[..., None] * self.probs[..., None, :]


@tf.distributions.RegisterKL(OneHotCategorical, OneHotCategorical)
def _divergence(a: OneHotCategorical, b: OneHotCategorical, name: Any = None) -> tf.Tensor:
    return tf.distributions.kl_divergence(a._index, b._index)


class ExpRelaxedOneHotCategorical(Distribution):
    """The logarithm of a `RelaxedOneHotCategorical`, whose density does not underflow."""

    def __init__(
        self,
        temperature: Any,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str | None = None,
    ) -> None:
        arguments = dict(locals())
        self.logits, self.probs = get_logits_and_probs(logits, probs, True, validate_args)
        self.temperature = positive(tf.cast(temperature, self.logits.dtype), validate_args)
        self.event_size = tf.shape(self.logits)[-1]
        super().__init__(arguments, self.logits, 1, dtype=dtype)

    def _temperatures(self) -> tf.Tensor:
        """Return the temperature as [1], or as [*batch, 1] if each row of logits has its own."""
        if self.temperature.shape.num_elements() == 1:
            return tf.reshape(self.temperature, [1])
        rows = tf.reshape(self.temperature, [-1]) + tf.zeros_like(
            tf.reshape(self.logits[..., 0], [-1])
        )
        return tf.reshape(rows, tf.shape(self.logits[..., :1]))

    def _sample_n(self, n: Any, seed: int | None = None) -> tf.Tensor:
        gumbel = -tf.log(-tf.log(self._uniform(n, seed)))
        return tf.nn.log_softmax((self.logits + gumbel) / self._temperatures())

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        size, temperatures = tf.cast(self.event_size, self.dtype), self._temperatures()
        shares = tf.reduce_sum(tf.nn.log_softmax(self.logits - temperatures * value), -1)
        return shares + tf.lgamma(size) + (size - 1) * tf.log(temperatures[..., 0])


class RelaxedOneHotCategorical(Mapped, ExpRelaxedOneHotCategorical):
    """Vectors that sum to 1, and come closer to one-hot as `temperature` falls."""

    _forward, _inverse = staticmethod(tf.exp), staticmethod(tf.log)

    def _log_slope(self, source: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(source, -1)
