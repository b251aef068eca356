"""Beam search, with the length and coverage penalties of Wu et al., 2016.

B is the batch size, W the beam width, V the number of words, and T the number of steps.
"""

from collections import namedtuple
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cell_wrappers import assert_like_rnncell

from graphkit.notices import warn
from graphkit.tf1_shim.contrib.seq2seq import _common
from graphkit.tf1_shim.contrib.seq2seq.beam_step import (
    BeamSearchDecoderOutput,
    BeamSearchDecoderState,
    _beam_search_step,
    get_attention_probs,
)
from graphkit.tf1_shim.contrib.seq2seq.beams import gather_tree, gather_tree_from_array, has_axes
from graphkit.tf1_shim.contrib.seq2seq.decoder import Decoder
from graphkit.tf1_shim.contrib.seq2seq.helpers import embed_unless_ended

PROVIDES = ["BeamSearchDecoder", "FinalBeamSearchDecoderOutput"]

FinalBeamSearchDecoderOutput = namedtuple(
    "FinalBeamSearchDecoderOutput", ["predicted_ids", "beam_search_decoder_output"]
)


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_width` best sequences of each example, from `start_tokens` [B] on.

    `initial_state` and any attention memory must have B * W rows, as `tile_batch` makes them. In
    the decoder's own state they are [B, W, ...]. `dynamic_decode` gives `predicted_ids` [B, T, W],
    best first. `reorder_tensor_arrays` turns the TensorArrays of the last state, such as an
    alignment history, into tensors that follow the final beams.
    """

    def __init__(
        self,
        cell: Any,
        embedding: Any,
        start_tokens: Any,
        end_token: Any,
        initial_state: Any,
        beam_width: int,
        output_layer: Any = None,
        length_penalty_weight: Any = 0.0,
        coverage_penalty_weight: Any = 0.0,
        reorder_tensor_arrays: bool = True,
    ) -> None:
        assert_like_rnncell("cell", cell)
        _common.check_layer(output_layer, "output_layer")
        self._cell, self._output_layer, self._beam_width = cell, output_layer, beam_width
        self._length_penalty_weight = length_penalty_weight
        self._coverage_penalty_weight = coverage_penalty_weight
        self._reorder_tensor_arrays = reorder_tensor_arrays
        self._embedding_fn = _common.embedding_function(embedding)
        self._end_token = _common.with_rank(end_token, "end_token", 0, dtype=tf.int32)
        starts = _common.with_rank(start_tokens, "start_tokens", 1, dtype=tf.int32)
        self._batch_size = tf.size(starts)
        self._start_tokens = tf.tile(starts[:, None], [1, beam_width])
        self._start_inputs = self._embedding_fn(self._start_tokens)
        self._initial_cell_state = tf.nest.map_structure(
            self._maybe_split_batch_beams, initial_state, cell.state_size
        )
        # All beams start alike, so only the first is live. Otherwise they would pick the same word.
        self._finished = tf.tile([tf.range(beam_width) > 0], [self._batch_size, 1])

    @property
    def batch_size(self) -> Any:
        return self._batch_size

    @property
    def tracks_own_finished(self) -> bool:
        return True

    @property
    def output_size(self) -> Any:
        per_beam = tf.TensorShape([self._beam_width])
        return BeamSearchDecoderOutput(per_beam, per_beam, per_beam)

    @property
    def output_dtype(self) -> Any:
        scores = tf.nest.flatten(self._initial_cell_state)[0].dtype
        return BeamSearchDecoderOutput(scores, tf.int32, tf.int32)

    def _rnn_output_size(self) -> Any:
        return _common.projected_size(self._cell, self._output_layer)

    def initialize(self, name: str | None = None) -> tuple[Any, ...]:
        cell_state, finished = self._initial_cell_state, self._finished
        zeros = tf.zeros_like(finished, tf.nest.flatten(cell_state)[0].dtype)
        coverage = get_attention_probs(cell_state, self._coverage_penalty_weight)
        state = BeamSearchDecoderState(
            cell_state,
            tf.where(finished, zeros - np.inf, zeros),
            finished,
            tf.zeros_like(finished, tf.int64),
            () if coverage is None else coverage,
        )
        return finished, self._start_inputs, state

    def step(self, time: tf.Tensor, inputs: Any, state: Any, name: str | None = None) -> Any:
        each, sizes = tf.nest.map_structure, self._cell.state_size
        with tf.name_scope(name, "BeamSearchDecoderStep"):
            logits, cell_state = self._cell(
                each(self._merge_batch_beams, inputs),
                each(self._maybe_merge_batch_beams, state.cell_state, sizes),
            )
            logits = each(self._split_batch_beams, logits)
            if self._output_layer is not None:
                logits = self._output_layer(logits)
            outputs, state = _beam_search_step(
                time,
                logits,
                each(self._maybe_split_batch_beams, cell_state, sizes),
                state,
                self._batch_size,
                self._beam_width,
                self._end_token,
                self._length_penalty_weight,
                self._coverage_penalty_weight,
            )
            inputs = embed_unless_ended(self, outputs.predicted_ids, state.finished)
        return outputs, state, inputs, state.finished

    def finalize(self, outputs: Any, final_state: Any, sequence_lengths: tf.Tensor) -> Any:
        # `sequence_lengths` counts by place, whereas the state's lengths moved with the beams.
        parents, lengths = outputs.parent_ids, final_state.lengths
        longest = tf.cast(tf.reduce_max(lengths, 1), tf.int32)
        sequences = gather_tree(outputs.predicted_ids, parents, longest, self._end_token)
        if self._reorder_tensor_arrays:
            cell_state = tf.nest.map_structure(
                lambda part: self._maybe_sort_array_beams(part, parents, lengths),
                final_state.cell_state,
            )
            final_state = final_state._replace(cell_state=cell_state)
        return FinalBeamSearchDecoderOutput(sequences, outputs), final_state

    def _merge_batch_beams(self, t: tf.Tensor, s: Any = None) -> tf.Tensor:
        """Reshape [B, W, ...] to [B * W, ...]. `s` is the shape of the rest, if known."""
        return _reshape_front(t, 2, [self._rows() * self._beam_width], s)

    def _split_batch_beams(self, t: tf.Tensor, s: Any = None) -> tf.Tensor:
        """Reshape [B * W, ...] to [B, W, ...]. `s` is the shape of the rest, if known."""
        return _reshape_front(t, 1, [self._rows(), self._beam_width], s)

    def _maybe_merge_batch_beams(self, t: Any, s: Any) -> Any:
        return self._merge_batch_beams(t, s) if has_axes(t, 2) else t

    def _maybe_split_batch_beams(self, t: Any, s: Any) -> Any:
        return self._split_batch_beams(t, s) if has_axes(t, 1) else t

    def _rows(self) -> Any:
        """Return B, as an int if the graph knows it."""
        known = tf.get_static_value(self._batch_size)
        return self._batch_size if known is None else int(known)

    def _maybe_sort_array_beams(self, t: Any, parent_ids: tf.Tensor, sequence_length: Any) -> Any:
        """Return a TensorArray as a tensor that follows the final beams, where 1.15 did that."""
        if not isinstance(t, tf.TensorArray):
            return t
        rows, width = self._rows(), self._beam_width
        if not _is_reordered(t.element_shape, rows, width):
            warn(
                f"As in TensorFlow 1.15, a TensorArray with elements of shape {t.element_shape} is "
                "not reordered to follow the beams. Apply gather_tree_from_array to its stack."
            )
            return t
        stacked = t.stack()
        shape = tf.shape(stacked)
        fits = tf.equal(shape[1], rows * width)
        if stacked.shape.ndims > 2:
            fits |= tf.equal(shape[1], rows) & tf.equal(shape[2], width)
        message = "A TensorArray in the state has no row per beam. Set reorder_tensor_arrays=False."
        with tf.control_dependencies([tf.Assert(fits, [message, shape])]):
            return gather_tree_from_array(stacked, parent_ids, sequence_length)


def _is_reordered(element: tf.TensorShape, rows: Any, width: int) -> bool:
    """Return whether 1.15 reordered a TensorArray with elements of this shape.

    It skipped some that it could have reordered, such as a fully known [B * W, size]. Programs
    depend on that, since they then get an array to stack and not a tensor.
    """
    if not element.ndims:
        return False
    sizes = element.as_list()
    first, second = sizes[0], sizes[1] if len(sizes) > 1 else None
    if first is None or not isinstance(rows, int):
        return True
    return first == rows * width and (second is None or (first, second) == (rows, width))


def _reshape_front(tensor: tf.Tensor, count: int, front: list[Any], rest: Any) -> tf.Tensor:
    """Replace the first `count` axes by the sizes `front`, keeping all that is known of the shape.

    `rest` describes the other axes as a cell's `state_size` does: a shape, an int or a tensor.
    """
    rest = tf.TensorShape(tf.get_static_value(rest) if tf.is_tensor(rest) else rest)
    known = tf.TensorShape([None if tf.is_tensor(size) else size for size in front])
    try:
        reshaped = tf.reshape(tensor, tf.concat([front, tf.shape(tensor)[count:]], 0))
        reshaped.set_shape(known.concatenate(tensor.shape[count:].merge_with(rest)))
    except ValueError as error:
        raise ValueError(
            f"Beam search cannot reshape {tensor.shape} to {known} followed by {rest}. Apply "
            "tile_batch to the first state, or give zero_state the batch size times the beam width."
        ) from error
    return reshaped
