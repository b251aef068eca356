"""The interface through which `BasicDecoder` gets its inputs, and the helpers for inference."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.seq2seq._common import embedding_function, with_rank

PROVIDES = [
    "CustomHelper",
    "GreedyEmbeddingHelper",
    "Helper",
    "InferenceHelper",
    "SampleEmbeddingHelper",
    "bernoulli_sample",
    "categorical_sample",
]


def bernoulli_sample(
    probs: Any = None,
    logits: Any = None,
    dtype: tf.DType = tf.int32,
    sample_shape: Any = (),
    seed: int | None = None,
) -> tf.Tensor:
    """Return draws of 0 or 1, of shape [*sample_shape, *probs.shape]."""
    chance = tf.sigmoid(logits) if probs is None else tf.convert_to_tensor(probs)
    shape = tf.concat([_as_vector(sample_shape), tf.shape(chance)], 0)
    return tf.cast(tf.random_uniform(shape, dtype=chance.dtype, seed=seed) < chance, dtype)


def categorical_sample(
    logits: Any, dtype: tf.DType = tf.int32, sample_shape: Any = (), seed: int | None = None
) -> tf.Tensor:
    """Return class ids drawn from `logits` [..., classes], of shape [*sample_shape, ...]."""
    logits, repeats = tf.convert_to_tensor(logits), _as_vector(sample_shape)
    shape = tf.shape(logits)
    rows = tf.reshape(logits, [-1, shape[-1]])
    draws = tf.random.categorical(rows, tf.reduce_prod(repeats), seed=seed)
    return tf.cast(tf.reshape(tf.transpose(draws), tf.concat([repeats, shape[:-1]], 0)), dtype)


def _as_vector(shape: Any) -> tf.Tensor:
    shape = tf.convert_to_tensor(shape, tf.int32)
    return shape if shape.shape.ndims == 1 else tf.reshape(shape, [-1])


class Helper(ABC):
    """Turns a step's outputs into samples and into the next step's inputs."""

    @property
    @abstractmethod
    def batch_size(self) -> Any:
        """The number of rows, B."""

    # These two are not abstract, since helpers written before TensorFlow 1.4 lack them.
    @property
    def sample_ids_shape(self) -> tf.TensorShape:
        """The shape of one row's sample."""
        return tf.TensorShape([])

    @property
    def sample_ids_dtype(self) -> tf.DType:
        return tf.int32

    @abstractmethod
    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        """Return (finished [B], first inputs)."""

    @abstractmethod
    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        """Return the samples, [B, *sample_ids_shape]."""

    @abstractmethod
    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None
    ) -> tuple[Any, Any, Any]:
        """Return (finished [B], next inputs, next state)."""


class CustomHelper(Helper):
    """A helper whose three methods are given as functions."""

    def __init__(
        self,
        initialize_fn: Callable[..., Any],
        sample_fn: Callable[..., Any],
        next_inputs_fn: Callable[..., Any],
        sample_ids_shape: Any = None,
        sample_ids_dtype: tf.DType | None = None,
    ) -> None:
        self._initialize_fn, self._sample_fn = initialize_fn, sample_fn
        self._next_inputs_fn = next_inputs_fn
        self._sample_ids_shape = tf.TensorShape(sample_ids_shape or [])
        self._sample_ids_dtype = sample_ids_dtype or tf.int32
        self._batch_size = None

    @property
    def batch_size(self) -> Any:
        if self._batch_size is None:
            raise ValueError("A CustomHelper has no batch_size yet. Call its initialize first.")
        return self._batch_size

    @property
    def sample_ids_shape(self) -> tf.TensorShape:
        return self._sample_ids_shape

    @property
    def sample_ids_dtype(self) -> tf.DType:
        return self._sample_ids_dtype

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        with tf.name_scope(name, f"{type(self).__name__}Initialize"):
            finished, inputs = self._initialize_fn()
            if self._batch_size is None:
                self._batch_size = tf.size(finished)
            return finished, inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        with tf.name_scope(name, f"{type(self).__name__}Sample"):
            return self._sample_fn(time=time, outputs=outputs, state=state)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None
    ) -> tuple[Any, Any, Any]:
        with tf.name_scope(name, f"{type(self).__name__}NextInputs"):
            return self._next_inputs_fn(
                time=time, outputs=outputs, state=state, sample_ids=sample_ids
            )


class GreedyEmbeddingHelper(Helper):
    """Feeds back the embedding of the likeliest word, from `start_tokens` [B] to `end_token`."""

    def __init__(self, embedding: Any, start_tokens: Any, end_token: Any) -> None:
        self._start_tokens = with_rank(start_tokens, "start_tokens", 1, dtype=tf.int32)
        self._end_token = with_rank(end_token, "end_token", 0, dtype=tf.int32)
        self._embedding_fn = embedding_function(embedding)
        self._start_inputs = self._embedding_fn(self._start_tokens)
        self._batch_size = tf.size(self._start_tokens)

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        return tf.fill([self._batch_size], False), self._start_inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return tf.argmax(_one_tensor(outputs), -1, output_type=tf.int32)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None
    ) -> tuple[Any, Any, Any]:
        ended = tf.equal(sample_ids, self._end_token)
        return ended, embed_unless_ended(self, sample_ids, ended), state


def embed_unless_ended(owner: Any, ids: tf.Tensor, ended: tf.Tensor) -> Any:
    """Return the embeddings of `ids` by a helper or decoder, or its first inputs if all ended.

    The table need not have a row for the end token when there is only one sequence.
    """
    return tf.cond(
        tf.reduce_all(ended), lambda: owner._start_inputs, lambda: owner._embedding_fn(ids)
    )


def _one_tensor(outputs: Any) -> tf.Tensor:
    if tf.nest.is_nested(outputs):
        raise TypeError(
            f"This helper needs one tensor of logits, but the cell gave {outputs!r}. "
            "Use an InferenceHelper, whose sample_fn can pick among them."
        )
    return outputs


class SampleEmbeddingHelper(GreedyEmbeddingHelper):
    """Draws each word from softmax(logits / `softmax_temperature`)."""

    def __init__(
        self,
        embedding: Any,
        start_tokens: Any,
        end_token: Any,
        softmax_temperature: Any = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(embedding, start_tokens, end_token)
        self._softmax_temperature, self._seed = softmax_temperature, seed

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        logits = _one_tensor(outputs)
        if self._softmax_temperature is not None:
            logits /= self._softmax_temperature
        return categorical_sample(logits, seed=self._seed)


class InferenceHelper(Helper):
    """Feeds back `sample_fn(outputs)`, through `next_inputs_fn` if given.

    `end_fn(samples)` says which of the B rows have finished.
    """

    def __init__(
        self,
        sample_fn: Callable[[Any], Any],
        sample_shape: Any,
        sample_dtype: tf.DType,
        start_inputs: Any,
        end_fn: Callable[[Any], Any],
        next_inputs_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        self._sample_fn, self._end_fn, self._next_inputs_fn = sample_fn, end_fn, next_inputs_fn
        self._sample_shape, self._sample_dtype = tf.TensorShape(sample_shape), sample_dtype
        self._start_inputs = tf.convert_to_tensor(start_inputs, name="start_inputs")
        self._batch_size = tf.shape(self._start_inputs)[0]

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def sample_ids_shape(self) -> tf.TensorShape:
        return self._sample_shape

    @property
    def sample_ids_dtype(self) -> tf.DType:
        return self._sample_dtype

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        return tf.fill([self._batch_size], False), self._start_inputs

    def sample(self, time: Any, outputs: Any, state: Any, name: str | None = None) -> Any:
        return self._sample_fn(outputs)

    def next_inputs(
        self, time: Any, outputs: Any, state: Any, sample_ids: Any, name: str | None = None
    ) -> tuple[Any, Any, Any]:
        inputs = self._next_inputs_fn(sample_ids) if self._next_inputs_fn else sample_ids
        return self._end_fn(sample_ids), inputs, state
