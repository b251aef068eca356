"""The decoding loop, and the decoder that steps one cell under the control of a helper."""

from abc import ABC, abstractmethod
from collections import namedtuple
from contextlib import suppress
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import control_flow_util
from tensorflow.python.ops.rnn import _should_cache, _transpose_batch_time
from tf_keras.src.layers.rnn.legacy_cell_wrappers import assert_like_rnncell
from tf_keras.src.layers.rnn.legacy_cells import _zero_state_tensors

from graphkit.tf1_shim.contrib.seq2seq._common import check_layer, projected_size, with_rank
from graphkit.tf1_shim.contrib.seq2seq.helpers import Helper

PROVIDES = [
    "BasicDecoder",
    "BasicDecoderOutput",
    "Decoder",
    "_create_zero_outputs",
    "dynamic_decode",
]

BasicDecoderOutput = namedtuple("BasicDecoderOutput", ["rnn_output", "sample_id"])


class Decoder(ABC):
    """What `dynamic_decode` runs. Inputs, states and outputs may be nested, and are [B, ...]."""

    @property
    def batch_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define batch_size.")

    @property
    def output_size(self) -> Any:
        """The shapes of one step's outputs, without the batch axis."""
        raise NotImplementedError(f"{type(self).__name__} must define output_size.")

    @property
    def output_dtype(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define output_dtype.")

    @property
    def tracks_own_finished(self) -> bool:
        """Whether a row may become unfinished again, as happens when beams change places."""
        return False

    @abstractmethod
    def initialize(self, name: str | None = None) -> tuple[Any, ...]:
        """Return (finished, first inputs, first state)."""

    @abstractmethod
    def step(self, time: tf.Tensor, inputs: Any, state: Any, name: str | None = None) -> Any:
        """Return (outputs, next state, next inputs, finished)."""

    def finalize(self, outputs: Any, final_state: Any, sequence_lengths: tf.Tensor) -> Any:
        """Return (outputs, state) as the caller should see them. `outputs` is [T, B, ...]."""
        return outputs, final_state


class BasicDecoder(Decoder):
    """Runs `cell` and then `output_layer`. `helper` picks each next input, and ends the rows."""

    def __init__(
        self, cell: Any, helper: Helper, initial_state: Any, output_layer: Any = None
    ) -> None:
        assert_like_rnncell("cell", cell)
        check_layer(output_layer, "output_layer")
        if not isinstance(helper, Helper):
            raise TypeError(f"helper is {helper!r}. Pass a tf.contrib.seq2seq.Helper.")
        self._cell, self._output_layer = cell, output_layer
        self._helper, self._initial_state = helper, initial_state

    @property
    def batch_size(self) -> Any:
        return self._helper.batch_size

    @property
    def output_size(self) -> Any:
        return BasicDecoderOutput(self._rnn_output_size(), self._helper.sample_ids_shape)

    @property
    def output_dtype(self) -> Any:
        first_state = tf.nest.flatten(self._initial_state)[0]
        dtypes = tf.nest.map_structure(lambda _: first_state.dtype, self._rnn_output_size())
        return BasicDecoderOutput(dtypes, self._helper.sample_ids_dtype)

    def _rnn_output_size(self) -> Any:
        return projected_size(self._cell, self._output_layer)

    def initialize(self, name: str | None = None) -> tuple[Any, ...]:
        return (*self._helper.initialize(), self._initial_state)

    def step(self, time: tf.Tensor, inputs: Any, state: Any, name: str | None = None) -> Any:
        with tf.name_scope(name, "BasicDecoderStep"):
            outputs, state = self._cell(inputs, state)
            if self._output_layer is not None:
                outputs = self._output_layer(outputs)
            # By keyword, because programs' helpers list these in any order or take **kwargs.
            step = {"time": time, "outputs": outputs, "state": state}
            ids = self._helper.sample(**step)
            finished, inputs, state = self._helper.next_inputs(**step, sample_ids=ids)
        return BasicDecoderOutput(outputs, ids), state, inputs, finished


def dynamic_decode(
    decoder: Decoder,
    output_time_major: bool = False,
    impute_finished: bool = False,
    maximum_iterations: Any = None,
    parallel_iterations: int = 32,
    swap_memory: bool = False,
    scope: Any = None,
    **_unused_by_1_15: Any,
) -> tuple[Any, Any, tf.Tensor]:
    """Step `decoder` until all rows have finished, and return (outputs, last state, lengths).

    Outputs are [B, T, ...], or [T, B, ...] with `output_time_major`. With `impute_finished`, a
    finished row keeps its state and outputs zeros; otherwise it runs on with the others.
    """
    if not isinstance(decoder, Decoder):
        raise TypeError(f"decoder is {decoder!r}. Pass a tf.contrib.seq2seq.Decoder.")
    with tf.variable_scope(scope, "decoder") as variables:
        if variables.caching_device is None and _should_cache():
            variables.set_caching_device(lambda op: op.device)  # read weights once, not each step
        limit = maximum_iterations
        finished, inputs, state = decoder.initialize()
        if limit is not None:
            limit = with_rank(limit, "maximum_iterations", 0, dtype=tf.int32)
            finished = tf.logical_or(finished, limit <= 0)
        zeros = None
        if impute_finished:
            sizes, dtypes = decoder.output_size, decoder.output_dtype
            zeros = _create_zero_outputs(sizes, dtypes, decoder.batch_size)

        def advance(
            time: tf.Tensor, arrays: Any, state: Any, inputs: Any, done: Any, lengths: tf.Tensor
        ) -> tuple[Any, ...]:
            outputs, new_state, inputs, now_done = decoder.step(time, inputs, state)
            tf.nest.assert_same_structure(state, new_state)
            if not decoder.tracks_own_finished:
                now_done = tf.logical_or(now_done, done)
            if impute_finished:
                outputs = _keep_finished_rows(done, zeros, outputs)
                new_state = _keep_finished_rows(done, state, new_state)
            arrays = tf.nest.map_structure(lambda array, x: array.write(time, x), arrays, outputs)
            lengths = tf.where(done, lengths, tf.fill(tf.shape(lengths), time + 1))
            return time + 1, arrays, new_state, inputs, now_done, lengths

        arrays, lengths = _output_arrays(decoder, limit), tf.zeros_like(finished, tf.int32)
        _, arrays, state, _, _, lengths = tf.while_loop(
            lambda _time, _arrays, _state, _inputs, done, _lengths: ~tf.reduce_all(done),
            advance,
            (tf.constant(0), arrays, state, inputs, finished, lengths),
            parallel_iterations=parallel_iterations,
            swap_memory=swap_memory,
            maximum_iterations=limit,
        )
        outputs = tf.nest.map_structure(lambda array: array.stack(), arrays)
        with suppress(NotImplementedError):  # how programs' decoders say that they have nothing
            outputs, state = decoder.finalize(outputs, state, lengths)
        if not output_time_major:
            outputs = tf.nest.map_structure(_transpose_batch_time, outputs)
        return outputs, state, lengths


def _create_zero_outputs(size: Any, dtype: Any, batch_size: Any) -> Any:
    """Return zeros of shape [B, *size] for each of the nested sizes and dtypes."""
    return tf.nest.map_structure(
        lambda shape, kind: _zero_state_tensors(shape, batch_size, kind), size, dtype
    )


def _output_arrays(decoder: Decoder, limit: tf.Tensor | None) -> Any:
    """Return an empty TensorArray for each of the decoder's outputs."""
    grows = not control_flow_util.GraphOrParentsInXlaContext(tf.get_default_graph())
    if not grows and limit is None:
        raise ValueError("Under XLA, outputs cannot grow. Give dynamic_decode maximum_iterations.")

    def array(size: Any, dtype: tf.DType) -> tf.TensorArray:
        shape = None  # the first write sets it
        if isinstance(size, tf.TensorShape) and size.ndims != 0:
            rows = tf.get_static_value(tf.convert_to_tensor(decoder.batch_size))
            shape = tf.TensorShape([rows]).concatenate(size)
        return tf.TensorArray(dtype, 0 if grows else limit, grows, element_shape=shape)

    return tf.nest.map_structure(array, decoder.output_size, decoder.output_dtype)


def _keep_finished_rows(finished: tf.Tensor, old: Any, new: Any) -> Any:
    """Return the nested `new`, with the rows of `old` where `finished` [B] is true."""

    def choose(before: Any, after: Any) -> Any:
        if isinstance(before, tf.TensorArray):
            return after
        after.set_shape(before.shape)
        return after if after.shape.ndims == 0 else tf.where(finished, before, after)

    return tf.nest.map_structure(choose, old, new)
