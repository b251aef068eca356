"""What these distributions share. They extend `tf.distributions`, whose methods they all have.

A value has the axes [*samples, *batch, *event], and its probability [*samples, *batch].
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf


class Distribution(tf.distributions.Distribution):
    """A distribution whose shapes and type are those of `example`, a tensor [*batch, *event].

    `arguments` is `locals()` at the start of the subclass's constructor, which `copy` repeats.
    """

    def __init__(
        self,
        arguments: dict[str, Any],
        example: tf.Tensor,
        event_rank: int = 0,
        has_gradient: bool = True,
        dtype: Any = None,
    ) -> None:
        self._example, self._event_rank = example, event_rank
        kinds = tf.distributions
        super().__init__(
            dtype or example.dtype.base_dtype,
            kinds.FULLY_REPARAMETERIZED if has_gradient else kinds.NOT_REPARAMETERIZED,
            arguments["validate_args"],
            arguments.get("allow_nan_stats", True),
            arguments,
            name=arguments["name"],
        )

    def _batch_part(self, shape: Any) -> Any:
        return shape[: -self._event_rank] if self._event_rank else shape

    def _batch_shape(self) -> tf.TensorShape:
        shape = self._example.shape
        return shape if shape.rank is None else self._batch_part(shape)

    def _batch_shape_tensor(self) -> tf.Tensor:
        return self._batch_part(tf.shape(self._example))

    def _event_shape(self) -> tf.TensorShape:
        shape = self._example.shape
        if shape.rank is None:
            return tf.TensorShape([None] * self._event_rank)
        return shape[shape.rank - self._event_rank :]

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self._example)[tf.rank(self._example) - self._event_rank :]

    def _sample_shape(self, count: Any) -> tf.Tensor:
        return tf.concat([[count], tf.shape(self._example)], 0)

    def _uniform(self, count: Any, seed: int | None) -> tf.Tensor:
        """Return `count` samples' worth of noise between 0 and 1, both excluded."""
        least = np.finfo(self.dtype.as_numpy_dtype).tiny
        return tf.random_uniform(self._sample_shape(count), least, 1.0, self.dtype, seed)

    def _broadcast(self, value: tf.Tensor) -> tf.Tensor:
        return value + tf.zeros_like(self._example)


class Mapped(tf.distributions.Distribution):
    """Passes the next base class's values through an invertible function, `_forward`."""

    _forward: Callable[[tf.Tensor], tf.Tensor]
    _inverse: Callable[[tf.Tensor], tf.Tensor]

    @cached_property
    def _sources(self) -> dict[Any, tf.Tensor]:
        """What each sample was made from. It may round to 0 or 1, where the inverse is infinite."""
        return {}

    def _log_slope(self, source: tf.Tensor) -> tf.Tensor:
        """Return the logarithm of the determinant of `_forward`'s Jacobian at `source`."""
        raise NotImplementedError

    def sample(self, sample_shape: Any = (), seed: Any = None, name: str = "sample") -> tf.Tensor:
        source = super().sample(sample_shape, seed, name)
        value = self._forward(source)
        self._sources[value.ref()] = source
        return value

    def _log_prob(self, value: tf.Tensor) -> tf.Tensor:
        source = self._sources.get(value.ref())
        if source is None:
            source = self._inverse(value)
        return super()._log_prob(source) - self._log_slope(source)


def positive(value: Any, validate: bool, dtype: Any = None) -> tf.Tensor:
    """Return `value` as a tensor, which with `validate` fails unless all of it is above zero."""
    value = tf.convert_to_tensor(value, dtype)
    with tf.control_dependencies([tf.assert_positive(value)] if validate else []):
        return tf.identity(value)
