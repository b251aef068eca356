"""Unrolled encoders joined to decoders. Each returns (each step's output, the last state).

The models with "embedding" in their names take lists of ids of shape [B]. Their outputs are logits,
unless there is an `output_projection` (see `decoders`). `feed_previous`, a bool or a scalar tensor,
makes the decoder read its own picks after the first input.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.legacy_seq2seq import decoders
from graphkit.tf1_shim.contrib.legacy_seq2seq.decoders import Decoded, LoopFunction
from graphkit.tf1_shim.contrib.rnn.wrappers import EmbeddingWrapper, OutputProjectionWrapper

PROVIDES = [
    "basic_rnn_seq2seq",
    "embedding_attention_seq2seq",
    "embedding_rnn_seq2seq",
    "embedding_tied_rnn_seq2seq",
    "one2many_rnn_seq2seq",
    "tied_rnn_seq2seq",
]

_ENCODER_COPIES = ("graphkit_encoder_copies",)  # savers skip a collection whose key is not text


def basic_rnn_seq2seq(
    encoder_inputs: Sequence[tf.Tensor],
    decoder_inputs: Sequence[tf.Tensor],
    cell: Any,
    dtype: tf.DType = tf.float32,
    scope: Any = None,
) -> Decoded:
    """Encode [B, size] inputs with a copy of `cell`, and decode from its last state."""
    with tf.variable_scope(scope or "basic_rnn_seq2seq"):
        _, state = tf.nn.static_rnn(_encoder_copy(cell), encoder_inputs, dtype=dtype)
        return decoders.rnn_decoder(decoder_inputs, state, cell)


def tied_rnn_seq2seq(
    encoder_inputs: Sequence[tf.Tensor],
    decoder_inputs: Sequence[tf.Tensor],
    cell: Any,
    loop_function: LoopFunction | None = None,
    dtype: tf.DType = tf.float32,
    scope: Any = None,
) -> Decoded:
    """Like `basic_rnn_seq2seq`, but the encoder and the decoder share their weights."""
    inner = scope or "tied_rnn_seq2seq"
    with tf.variable_scope("combined_tied_rnn_seq2seq") as outer:
        _, state = tf.nn.static_rnn(cell, encoder_inputs, dtype=dtype, scope=inner)
        outer.reuse_variables()
        return decoders.rnn_decoder(decoder_inputs, state, cell, loop_function, inner)


def embedding_rnn_seq2seq(
    encoder_inputs: Sequence[tf.Tensor],
    decoder_inputs: Sequence[tf.Tensor],
    cell: Any,
    num_encoder_symbols: int,
    num_decoder_symbols: int,
    embedding_size: int,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: tf.DType | None = None,
    scope: Any = None,
) -> Decoded:
    """Encode with a copy of `cell`, and decode with `cell`. Each has its own embeddings."""
    with tf.variable_scope(scope or "embedding_rnn_seq2seq", dtype=dtype):
        _, state = _encode(_encoder_copy(cell), encoder_inputs, num_encoder_symbols, embedding_size)
        if output_projection is None:
            cell = OutputProjectionWrapper(cell, num_decoder_symbols)
        decode = partial(
            decoders.embedding_rnn_decoder,
            *(decoder_inputs, state, cell, num_decoder_symbols, embedding_size, output_projection),
            update_embedding_for_previous=isinstance(feed_previous, bool),
        )
        return _decode_as_fed(decode, feed_previous)


def embedding_tied_rnn_seq2seq(
    encoder_inputs: Sequence[tf.Tensor],
    decoder_inputs: Sequence[tf.Tensor],
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    num_decoder_symbols: int | None = None,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: tf.DType | None = None,
    scope: Any = None,
) -> Decoded:
    """Encode and decode with one cell and one table of embeddings.

    `num_decoder_symbols` limits the outputs to that many of the first symbols.
    """
    with tf.variable_scope(scope or "embedding_tied_rnn_seq2seq", dtype=dtype) as shared:
        table = decoders.embedding_table(num_symbols, embedding_size, output_projection)
        source, target = (decoders.embedded(table, ids) for ids in (encoder_inputs, decoder_inputs))
        if output_projection is None:
            cell = OutputProjectionWrapper(cell, num_decoder_symbols or num_symbols)
        pick = decoders._extract_argmax_and_embed(
            table, output_projection, update_embedding=isinstance(feed_previous, bool)
        )

        def decode(feed_previous: bool) -> Decoded:
            loop_function = pick if feed_previous else None
            return tied_rnn_seq2seq(source, target, cell, loop_function, shared.dtype)

        return _decode_as_fed(decode, feed_previous)


def embedding_attention_seq2seq(
    encoder_inputs: Sequence[tf.Tensor],
    decoder_inputs: Sequence[tf.Tensor],
    cell: Any,
    num_encoder_symbols: int,
    num_decoder_symbols: int,
    embedding_size: int,
    num_heads: int = 1,
    output_projection: Any = None,
    feed_previous: Any = False,
    dtype: tf.DType | None = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Decoded:
    """Like `embedding_rnn_seq2seq`, with a decoder that attends to the encoder's outputs."""
    with tf.variable_scope(scope or "embedding_attention_seq2seq", dtype=dtype):
        encoder = _encoder_copy(cell)
        encoded, state = _encode(encoder, encoder_inputs, num_encoder_symbols, embedding_size)
        if output_projection is None:
            cell = OutputProjectionWrapper(cell, num_decoder_symbols)
        decode = partial(
            decoders.embedding_attention_decoder,
            *(decoder_inputs, state, tf.stack(encoded, 1), cell),
            *(num_decoder_symbols, embedding_size, num_heads),
            output_projection=output_projection,
            update_embedding_for_previous=isinstance(feed_previous, bool),
            initial_state_attention=initial_state_attention,
        )
        return _decode_as_fed(decode, feed_previous)


def one2many_rnn_seq2seq(
    encoder_inputs: Sequence[tf.Tensor],
    decoder_inputs_dict: Mapping[Any, Sequence[tf.Tensor]],
    enc_cell: Any,
    dec_cells_dict: Mapping[Any, Any],
    num_encoder_symbols: int,
    num_decoder_symbols_dict: Mapping[Any, int],
    embedding_size: int,
    feed_previous: Any = False,
    dtype: tf.DType | None = None,
    scope: Any = None,
) -> tuple[dict[Any, list[tf.Tensor]], dict[Any, Any]]:
    """Start several decoders from one encoder, and return (outputs, last states) by their keys."""
    if set(decoder_inputs_dict) != set(dec_cells_dict):
        raise ValueError(
            f"There are decoder inputs for {list(decoder_inputs_dict)}, but cells for "
            f"{list(dec_cells_dict)}. Give both the same keys."
        )
    outputs, states = {}, {}
    with tf.variable_scope(scope or "one2many_rnn_seq2seq", dtype=dtype):
        _, state = _encode(enc_cell, encoder_inputs, num_encoder_symbols, embedding_size)
        for key, inputs in decoder_inputs_dict.items():
            symbols = num_decoder_symbols_dict[key]
            with tf.variable_scope(f"one2many_decoder_{key}"):
                cell = OutputProjectionWrapper(dec_cells_dict[key], symbols)
                decode = partial(
                    decoders.embedding_rnn_decoder, inputs, state, cell, symbols, embedding_size
                )
                outputs[key], states[key] = _decode_as_fed(decode, feed_previous)
    return outputs, states


def _encoder_copy(cell: Any) -> Any:
    """Return a copy of `cell` that has weights of its own, and is the same on every call.

    `model_with_buckets` builds the model again after `cell` has the decoder's weights. 1.15 failed
    to copy it then, whereas the versions that such programs were written for shared one encoder.
    """
    copies = tf.get_collection_ref(_ENCODER_COPIES)
    for original, twin in copies:
        if original is cell:
            return twin
    twin = copy.deepcopy(cell)
    copies.append((cell, twin))
    return twin


def _encode(cell: Any, ids: Sequence[tf.Tensor], symbols: int, embedding_size: int) -> Decoded:
    embedding_cell = EmbeddingWrapper(cell, symbols, embedding_size)
    return tf.nn.static_rnn(embedding_cell, ids, dtype=tf.get_variable_scope().dtype)


def _decode_as_fed(decode: Callable[..., Decoded], feed_previous: Any) -> Decoded:
    """Call `decode(feed_previous=)` with a bool, or for a tensor build both forms and switch."""
    if isinstance(feed_previous, bool):
        return decode(feed_previous=feed_previous)

    def branch(feeds: bool) -> Decoded:
        # `tf.cond` builds the true branch first, so that one makes the variables.
        with tf.variable_scope(tf.get_variable_scope(), reuse=None if feeds else True):
            return decode(feed_previous=feeds)

    return tf.cond(feed_previous, partial(branch, True), partial(branch, False), strict=True)
