"""Distributions over single numbers that `tf.distributions` lacks."""

import math
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops.distributions.util import get_logits_and_probs

from graphkit.tf1_shim.contrib.distributions.base import Distribution, Mapped, positive


def _logit(value: tf.Tensor) -> tf.Tensor:
    return tf.log(value) - tf.log1p(-value)


def _log_sigmoid_slope(value: tf.Tensor) -> tf.Tensor:
    return tf.log_sigmoid(value) + tf.log_sigmoid(-value)


class _LogisticNoise(Distribution):
    """The samples and density of `_loc + _scale * noise`, for standard logistic noise."""

    def __init__(self, arguments: dict[str, Any], loc: tf.Tensor, scale: tf.Tensor) -> None:
        self._loc, self._scale = loc, scale
        super().__init__(arguments, loc + scale)

    def _standardised(self, value: tf.Tensor) -> tf.Tensor:
        return (value - self._loc) / self._scale

    def _sample_n(self, n: Any, seed: int | None = None) -> tf.Tensor:
        return self._loc + self._scale * _logit(self._uniform(n, seed))

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        return _log_sigmoid_slope(self._standardised(value)) - tf.log(self._scale)


class Logistic(_LogisticNoise):
    """The distribution whose cumulative function is sigmoid((x - loc) / scale)."""

    def __init__(
        self,
        loc: Any,
        scale: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Logistic",
    ) -> None:
        arguments = dict(locals())
        self.loc, self.scale = tf.convert_to_tensor(loc), positive(scale, validate_args)
        super().__init__(arguments, self.loc, self.scale)

    def _cdf(self, value: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self._standardised(value))

    def _log_cdf(self, value: tf.Tensor) -> tf.Tensor:
        return tf.log_sigmoid(self._standardised(value))

    def _survival_function(self, value: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(-self._standardised(value))

    def _log_survival_function(self, value: tf.Tensor) -> tf.Tensor:
        return tf.log_sigmoid(-self._standardised(value))

    def _entropy(self) -> tf.Tensor:
        return self._broadcast(tf.log(self.scale) + 2)

    def _mean(self) -> tf.Tensor:
        return self._broadcast(self.loc)

    _mode = _mean

    def _stddev(self) -> tf.Tensor:
        return self._broadcast(self.scale * (math.pi / math.sqrt(3)))


class RelaxedBernoulli(Mapped, _LogisticNoise):
    """Numbers between 0 and 1, which come closer to either as `temperature` falls."""

    _forward, _inverse = staticmethod(tf.sigmoid), staticmethod(_logit)

    def __init__(
        self,
        temperature: Any,
        logits: Any = None,
        probs: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "RelaxedBernoulli",
    ) -> None:
        arguments = dict(locals())
        self.logits, self.probs = get_logits_and_probs(logits, probs, validate_args=validate_args)
        self.temperature = positive(temperature, validate_args, self.logits.dtype)
        super().__init__(arguments, self.logits / self.temperature, 1 / self.temperature)

    def _log_slope(self, source: tf.Tensor) -> tf.Tensor:
        return _log_sigmoid_slope(source)


class Poisson(Distribution):
    """Counts, as floats, whose mean is `rate`."""

    def __init__(
        self,
        rate: Any = None,
        log_rate: Any = None,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "Poisson",
    ) -> None:
        arguments = dict(locals())
        if (rate is None) == (log_rate is None):
            raise ValueError(f"Give either rate or log_rate, not {rate} and {log_rate}.")
        self.rate = tf.exp(log_rate) if rate is None else positive(rate, validate_args)
        self.log_rate = tf.convert_to_tensor(log_rate) if rate is None else tf.log(self.rate)
        super().__init__(arguments, self.rate, has_gradient=False)

    def _sample_n(self, n: Any, seed: int | None = None) -> tf.Tensor:
        return tf.random_poisson(self.rate, [n], self.dtype, seed)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        return value * self.log_rate - self.rate - tf.lgamma(value + 1)

    def _cdf(self, value: tf.Tensor) -> tf.Tensor:
        return tf.igammac(value + 1, self.rate)

    def _mean(self) -> tf.Tensor:
        return tf.identity(self.rate)

    _variance = _mean

    def _mode(self) -> tf.Tensor:
        return tf.floor(self.rate)
