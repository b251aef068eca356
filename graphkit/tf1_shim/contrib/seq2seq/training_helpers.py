"""Helpers that feed the decoder the true sequence, or a mix of that and its own outputs."""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops.rnn import _transpose_batch_time

from graphkit.tf1_shim.contrib.seq2seq._common import embedding_function, with_rank
from graphkit.tf1_shim.contrib.seq2seq.helpers import Helper, categorical_sample

PROVIDES = [
    "ScheduledEmbeddingTrainingHelper",
    "ScheduledOutputTrainingHelper",
    "TrainingHelper",
    "_unstack_ta",
]

_NOT_SAMPLED = -1


def _unstack_ta(inp: tf.Tensor) -> tf.TensorArray:
    """Return a TensorArray of the slices of `inp` along its first axis."""
    return tf.TensorArray(inp.dtype, tf.shape(inp)[0], element_shape=inp.shape[1:]).unstack(inp)


class TrainingHelper(Helper):
    """Feeds `inputs` [B, T, ...] ([T, B, ...] if `time_major`) up to `sequence_length` [B].

    Its samples are the likeliest ids, and are not fed back.
    """

    def __init__(
        self, inputs: Any, sequence_length: Any, time_major: bool = False, name: str | None = None
    ) -> None:
        with tf.name_scope(name, "TrainingHelper"):
            self._inputs = tf.convert_to_tensor(inputs, name="inputs")
            self._sequence_length = with_rank(sequence_length, "sequence_length", 1)
            self._batch_size = tf.size(self._sequence_length)
            steps = self._inputs if time_major else _transpose_batch_time(self._inputs)
            self._input_tas = _unstack_ta(steps)
            self._zero_inputs = tf.zeros_like(steps[0])

    @property
    def inputs(self) -> tf.Tensor:
        return self._inputs

    @property
    def sequence_length(self) -> tf.Tensor:
        return self._sequence_length

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    def initialize(self, name: str | None = None) -> tuple[Any, Any]:
        with tf.name_scope(name, "TrainingHelperInitialize"):
            return self._true_inputs(0)

    def sample(
        self, time: Any, outputs: Any, state: Any = None, name: str | None = None, **_: Any
    ) -> Any:
        with tf.name_scope(name, "TrainingHelperSample"):
            return tf.argmax(outputs, -1, output_type=tf.int32)

    def next_inputs(
        self,
        time: Any,
        outputs: Any,
        state: Any,
        sample_ids: Any = None,
        name: str | None = None,
        **_: Any,
    ) -> tuple[Any, Any, Any]:
        with tf.name_scope(name, "TrainingHelperNextInputs"):
            finished, inputs = self._true_inputs(time + 1)
            return finished, inputs, state

    def _true_inputs(self, time: Any) -> tuple[Any, Any]:
        """Return (the rows that end before step `time`, its inputs, or zeros if all rows do)."""
        finished = self._sequence_length <= time
        return finished, tf.cond(
            tf.reduce_all(finished),
            lambda: self._zero_inputs,
            lambda: tf.nest.map_structure(lambda array: array.read(time), self._input_tas),
        )


class ScheduledEmbeddingTrainingHelper(TrainingHelper):
    """With `sampling_probability`, feeds a row the embedding of a word drawn from its logits.

    The sample is -1 in the rows that get the true input.
    """

    def __init__(
        self,
        inputs: Any,
        sequence_length: Any,
        embedding: Any,
        sampling_probability: Any,
        time_major: bool = False,
        seed: int | None = None,
        scheduling_seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(inputs, sequence_length, time_major, name)
        self._sampling_probability = with_rank(sampling_probability, "sampling_probability", 0, 1)
        self._embedding_fn = embedding_function(embedding)
        self._seed, self._scheduling_seed = seed, scheduling_seed

    def sample(
        self, time: Any, outputs: Any, state: Any = None, name: str | None = None, **_: Any
    ) -> Any:
        with tf.name_scope(name, "ScheduledEmbeddingTrainingHelperSample"):
            chosen = _choose_rows(self, self._scheduling_seed)
            ids = categorical_sample(outputs, seed=self._seed)
            return tf.where(chosen, ids, tf.fill([self.batch_size], _NOT_SAMPLED))

    def next_inputs(
        self,
        time: Any,
        outputs: Any,
        state: Any,
        sample_ids: Any = None,
        name: str | None = None,
        **_: Any,
    ) -> tuple[Any, Any, Any]:
        with tf.name_scope(name, "ScheduledEmbeddingTrainingHelperNextInputs"):
            finished, truth = self._true_inputs(time + 1)

            def mixed() -> tf.Tensor:
                rows = _true_rows(sample_ids > _NOT_SAMPLED)
                embedded = self._embedding_fn(tf.gather_nd(sample_ids, rows))
                return tf.tensor_scatter_nd_update(truth, rows, embedded)

            return finished, tf.cond(tf.reduce_all(finished), lambda: truth, mixed), state


class ScheduledOutputTrainingHelper(TrainingHelper):
    """With `sampling_probability`, feeds a row its own output, through `next_inputs_fn` if given.

    The sample is 1 in those rows, and 0 in the others. `auxiliary_inputs`, laid out like `inputs`,
    are appended to the last axis of every row's input.
    """

    def __init__(
        self,
        inputs: Any,
        sequence_length: Any,
        sampling_probability: Any,
        time_major: bool = False,
        seed: int | None = None,
        next_inputs_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
        auxiliary_inputs: Any = None,
        name: str | None = None,
    ) -> None:
        self._sampling_probability = with_rank(sampling_probability, "sampling_probability", 0, 1)
        self._seed, self._next_inputs_fn = seed, next_inputs_fn
        self._auxiliary_input_tas = None
        if auxiliary_inputs is not None:
            extra = tf.convert_to_tensor(auxiliary_inputs, name="auxiliary_inputs")
            inputs = tf.concat([inputs, extra], -1)
            steps = extra if time_major else _transpose_batch_time(extra)
            self._auxiliary_input_tas = _unstack_ta(steps)
        super().__init__(inputs, sequence_length, time_major, name)

    def sample(
        self, time: Any, outputs: Any, state: Any = None, name: str | None = None, **_: Any
    ) -> Any:
        with tf.name_scope(name, "ScheduledOutputTrainingHelperSample"):
            return tf.cast(_choose_rows(self, self._seed), tf.int32)

    def next_inputs(
        self,
        time: Any,
        outputs: Any,
        state: Any,
        sample_ids: Any = None,
        name: str | None = None,
        **_: Any,
    ) -> tuple[Any, Any, Any]:
        with tf.name_scope(name, "ScheduledOutputTrainingHelperNextInputs"):
            finished, truth = self._true_inputs(time + 1)
            chosen = tf.cast(sample_ids, tf.bool)

            def mixed() -> tf.Tensor:
                rows = _true_rows(chosen)
                own = tf.gather_nd(outputs, rows)
                if self._next_inputs_fn is not None:
                    own = self._next_inputs_fn(own)
                if self._auxiliary_input_tas is not None:
                    extra = tf.gather_nd(self._auxiliary_input_tas.read(time + 1), rows)
                    own = tf.concat([own, extra], -1)
                return tf.tensor_scatter_nd_update(truth, rows, own)

            mixes = tf.reduce_any(chosen) & ~tf.reduce_all(finished)
            return finished, tf.cond(mixes, mixed, lambda: truth), state


def _choose_rows(helper: Any, seed: int | None) -> tf.Tensor:
    """Return [B] booleans, each true with the helper's probability, a scalar or one per row."""
    chance = helper._sampling_probability
    return tf.random_uniform([helper.batch_size], dtype=chance.dtype, seed=seed) < chance


def _true_rows(mask: tf.Tensor) -> tf.Tensor:
    """Return the indices [count, 1] at which `mask` [B] is true.

    They are int32, because the gradient of a gather with int64 indices fails inside `tf.cond`.
    """
    return tf.cast(tf.where(mask), tf.int32)
