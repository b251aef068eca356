"""Distributions that are made of others."""

from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.distributions.base import Distribution


def _example(distribution: Any) -> tf.Tensor:
    """Return zeros with the shape of one of `distribution`'s samples."""
    shape = tf.concat([distribution.batch_shape_tensor(), distribution.event_shape_tensor()], 0)
    zeros = tf.zeros(shape, distribution.dtype)
    zeros.set_shape(distribution.batch_shape.concatenate(distribution.event_shape))
    return zeros


def _known_rank(shape: tf.TensorShape) -> int:
    if shape.rank is None:
        raise NotImplementedError("The distribution's rank is unknown: set_shape its parameters.")
    return shape.rank


class Independent(Distribution):
    """Counts the last batch axes of `distribution` as one event. By default, all but the first."""

    def __init__(
        self,
        distribution: Any,
        reinterpreted_batch_ndims: int | None = None,
        validate_args: bool = False,
        name: str | None = None,
    ) -> None:
        arguments = dict(locals())
        if reinterpreted_batch_ndims is None:
            reinterpreted_batch_ndims = max(_known_rank(distribution.batch_shape) - 1, 0)
        count = int(tf.get_static_value(reinterpreted_batch_ndims))
        distribution.batch_shape.with_rank_at_least(count)
        self.distribution, self.reinterpreted_batch_ndims = distribution, count
        super().__init__(
            arguments,
            _example(distribution),
            count + _known_rank(distribution.event_shape),
            distribution.reparameterization_type == tf.distributions.FULLY_REPARAMETERIZED,
        )

    def _total(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, list(range(-self.reinterpreted_batch_ndims, 0)))

    def _sample_n(self, n: Any, seed: int | None = None) -> tf.Tensor:
        return self.distribution.sample(n, seed)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        return self._total(self.distribution.log_prob(value))

    def _entropy(self) -> tf.Tensor:
        return self._total(self.distribution.entropy())

    def _mean(self) -> tf.Tensor:
        return self.distribution.mean()

    def _mode(self) -> tf.Tensor:
        return self.distribution.mode()

    def _variance(self) -> tf.Tensor:
        return self.distribution.variance()

    def _stddev(self) -> tf.Tensor:
        return self.distribution.stddev()


@tf.distributions.RegisterKL(Independent, Independent)
def _divergence(a: Independent, b: Independent, name: Any = None) -> tf.Tensor:
    a.event_shape.assert_is_compatible_with(b.event_shape)
    return a._total(tf.distributions.kl_divergence(a.distribution, b.distribution))


class _Mixture(Distribution):
    """Draws from one of K components, which the `Categorical` `choice` picks."""

    def __init__(self, arguments: dict[str, Any], choice: Any, example: Any, rank: int) -> None:
        self._choice, self._axis = choice, -1 - rank  # the components' axis, before the event's
        super().__init__(arguments, example, rank, has_gradient=False)

    def _draws(self, n: Any, seed: int | None) -> tf.Tensor:
        """Return samples of every component, [n, *batch, K, *event]."""
        raise NotImplementedError

    def _at(self, method: str, value: tf.Tensor) -> tf.Tensor:
        """Return what each component's `method` gives for `value`, [..., K]."""
        raise NotImplementedError

    def _statistic(self, method: str) -> tf.Tensor:
        """Return what each component's `method` gives, [*batch, K, *event]."""
        raise NotImplementedError

    def _weighted(self, weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(weights[(..., *[None] * self._event_rank)] * values, self._axis)

    def _sample_n(self, n: Any, seed: int | None = None) -> tf.Tensor:
        logits = self._choice.logits
        logits += tf.zeros(self.batch_shape_tensor(), logits.dtype)[..., None]
        # With one seed for both, the choice would be correlated with the draws.
        picked = tf.distributions.Categorical(logits).sample(n, None if seed is None else seed + 1)
        weights = tf.one_hot(picked, self._choice.event_size, dtype=self.dtype)
        return self._weighted(weights, self._draws(n, seed))

    def _log_mean(self, logarithms: tf.Tensor) -> tf.Tensor:
        return tf.reduce_logsumexp(logarithms + tf.nn.log_softmax(self._choice.logits), -1)

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        return self._log_mean(self._at("log_prob", value))

    def _log_cdf(self, value: tf.Tensor) -> tf.Tensor:
        return self._log_mean(self._at("log_cdf", value))

    def _mean(self) -> tf.Tensor:
        return self._weighted(self._choice.probs, self._statistic("mean"))

    def _variance(self) -> tf.Tensor:
        offsets = self._statistic("mean") - tf.expand_dims(self._mean(), self._axis)
        return self._weighted(self._choice.probs, self._statistic("variance") + tf.square(offsets))


class MixtureSameFamily(_Mixture):
    """A mixture whose components lie along the last batch axis of one distribution."""

    def __init__(
        self,
        mixture_distribution: Any,
        components_distribution: Any,
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        name: str = "MixtureSameFamily",
    ) -> None:
        arguments = dict(locals())
        self.mixture_distribution = mixture_distribution
        self.components_distribution = parts = components_distribution
        mixture_distribution.logits.shape[-1:].assert_is_compatible_with(parts.batch_shape[-1:])
        rank = _known_rank(parts.event_shape)
        example = tf.reduce_sum(_example(parts), -1 - rank)
        super().__init__(arguments, mixture_distribution, example, rank)

    def _draws(self, n: Any, seed: int | None) -> tf.Tensor:
        return self.components_distribution.sample(n, seed)

    def _at(self, method: str, value: tf.Tensor) -> tf.Tensor:
        return getattr(self.components_distribution, method)(tf.expand_dims(value, self._axis))

    def _statistic(self, method: str) -> tf.Tensor:
        return getattr(self.components_distribution, method)()


class Mixture(_Mixture):
    """A mixture of a list of distributions. `use_static_graph` only chose how 1.15 sampled."""

    def __init__(
        self,
        cat: Any,
        components: Sequence[Any],
        validate_args: bool = False,
        allow_nan_stats: bool = True,
        use_static_graph: bool = False,
        name: str = "Mixture",
    ) -> None:
        arguments = dict(locals())
        self.cat, self.components, self.num_components = cat, list(components), len(components)
        cat.logits.shape[-1:].assert_is_compatible_with([len(components)])
        rank = _known_rank(components[0].event_shape)
        super().__init__(arguments, cat, _example(components[0]), rank)

    def _draws(self, n: Any, seed: int | None) -> tf.Tensor:
        return tf.stack([part.sample(n, seed) for part in self.components], self._axis)

    def _at(self, method: str, value: tf.Tensor) -> tf.Tensor:
        return tf.stack([getattr(part, method)(value) for part in self.components], -1)

    def _statistic(self, method: str) -> tf.Tensor:
        return tf.stack([getattr(part, method)() for part in self.components], self._axis)
