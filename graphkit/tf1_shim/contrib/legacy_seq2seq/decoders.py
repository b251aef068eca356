"""Unrolled decoders. Each returns (a list with each step's output, the last state).

An `output_projection` is (weights [size, symbols], biases [symbols]). It serves only to pick the
symbol that is fed back: the outputs stay unprojected, for a sampled softmax.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.rnn.wrappers import _linear

PROVIDES = [
    "_extract_argmax_and_embed",
    "attention_decoder",
    "embedding_attention_decoder",
    "embedding_rnn_decoder",
    "rnn_decoder",
]

Decoded = tuple[list[tf.Tensor], Any]
LoopFunction = Callable[[tf.Tensor, int], tf.Tensor]


def _extract_argmax_and_embed(
    embedding: Any, output_projection: Any = None, update_embedding: bool = True
) -> LoopFunction:
    """Return a loop function that embeds the likeliest symbol of the previous output."""

    def embed_likeliest(output: tf.Tensor, _step: int) -> tf.Tensor:
        logits = (
            output if output_projection is None else tf.nn.xw_plus_b(output, *output_projection)
        )
        vectors = tf.nn.embedding_lookup(embedding, tf.argmax(logits, 1))
        return vectors if update_embedding else tf.stop_gradient(vectors)

    return embed_likeliest


def embedding_table(symbols: int, size: int, output_projection: Any) -> tf.Variable:
    """Return the scope's [symbols, size] embeddings, having checked that the projection fits."""
    if output_projection is not None:
        biases = tf.convert_to_tensor(output_projection[1])
        if not biases.shape.is_compatible_with([symbols]):
            raise ValueError(
                f"output_projection has biases of shape {biases.shape}, but there are {symbols} "
                f"symbols. Pass (weights [size, {symbols}], biases [{symbols}])."
            )
    return tf.get_variable("embedding", [symbols, size])


def embedded(table: tf.Variable, steps: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.nn.embedding_lookup(table, ids) for ids in steps]


def rnn_decoder(
    decoder_inputs: Sequence[tf.Tensor],
    initial_state: Any,
    cell: Any,
    loop_function: LoopFunction | None = None,
    scope: Any = None,
) -> Decoded:
    """Run `cell` over a list of [B, size] inputs, and return (each step's output, final state).

    If given, `loop_function(previous output, step)` makes each input after the first.
    `initial_state` is the cell's state before the first step, and `scope` the variable scope
    (default "rnn_decoder"). `cell(input, state)` returns (output, next state), as an RNN cell does.
    The steps count from 0.
    """
    outputs: list[tf.Tensor] = []
    state = initial_state
    with tf.variable_scope(scope or "rnn_decoder") as shared:
        for time, given in enumerate(decoder_inputs):
            if time:
                shared.reuse_variables()
            if time and loop_function:
                with tf.variable_scope("loop_function"):
                    given = loop_function(outputs[-1], time)
            output, state = cell(given, state)
            outputs.append(output)
    return outputs, state


def embedding_rnn_decoder(
    decoder_inputs: Sequence[tf.Tensor],
    initial_state: Any,
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    output_projection: Any = None,
    feed_previous: bool = False,
    update_embedding_for_previous: bool = True,
    scope: Any = None,
) -> Decoded:
    """Run `rnn_decoder` on ids of shape [B].

    With `feed_previous`, only the first input is read, and the others are the decoder's own picks.
    """
    with tf.variable_scope(scope or "embedding_rnn_decoder"):
        table = embedding_table(num_symbols, embedding_size, output_projection)
        pick = _extract_argmax_and_embed(table, output_projection, update_embedding_for_previous)
        inputs = embedded(table, decoder_inputs)
        return rnn_decoder(inputs, initial_state, cell, pick if feed_previous else None)


def attention_decoder(
    decoder_inputs: Sequence[tf.Tensor],
    initial_state: Any,
    attention_states: tf.Tensor,
    cell: Any,
    output_size: int | None = None,
    num_heads: int = 1,
    loop_function: LoopFunction | None = None,
    dtype: tf.DType | None = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Decoded:
    """Like `rnn_decoder`, with additive attention over `attention_states` [B, T, depth].

    The query is the cell's whole state. What the heads read is mixed into the step's output, of
    shape [B, output_size], and into the next input. The first input gets zeros in its place, or
    with `initial_state_attention` what the heads read for `initial_state`.
    """
    depth = tf.dimension_value(attention_states.shape[2])
    if not decoder_inputs or num_heads < 1 or depth is None:
        raise ValueError(
            "attention_decoder needs an input, a head, and attention_states of a known depth. It "
            f"got {len(decoder_inputs)} inputs, {num_heads} heads and {attention_states.shape}."
        )
    with tf.variable_scope(scope or "attention_decoder", dtype=dtype) as shared:
        heads = [_attention_head(attention_states, depth, index) for index in range(num_heads)]

        def mix(first: tf.Tensor, reads: list[tf.Tensor], size: Any) -> tf.Tensor:
            return _linear([tf.cast(first, shared.dtype), *reads], size, True)

        state = initial_state
        if initial_state_attention:
            reads = [head(state) for head in heads]
        else:
            reads = [tf.zeros([tf.shape(decoder_inputs[0])[0], depth], shared.dtype)] * num_heads
        outputs: list[tf.Tensor] = []
        for time, given in enumerate(decoder_inputs):
            if time:
                shared.reuse_variables()
            if time and loop_function:
                with tf.variable_scope("loop_function"):
                    given = loop_function(outputs[-1], time)
            output, state = cell(mix(given, reads, tf.dimension_value(given.shape[1])), state)
            with tf.variable_scope(shared, reuse=bool(time or initial_state_attention) or None):
                reads = [head(state) for head in heads]
            with tf.variable_scope("AttnOutputProjection"):
                outputs.append(mix(output, reads, output_size or cell.output_size))
    return outputs, state


def _attention_head(memory: tf.Tensor, depth: int, index: int) -> Callable[[Any], tf.Tensor]:
    """Return a function from a cell's state to a weighted sum [B, depth] of `memory`."""
    # Checkpoints hold this matrix as the kernel of a 1x1 convolution.
    kernel = tf.get_variable(f"AttnW_{index}", [1, 1, depth, depth])
    direction = tf.get_variable(f"AttnV_{index}", [depth])
    keys = tf.tensordot(memory, tf.reshape(kernel, [depth, depth]), 1)

    def read(state: Any) -> tf.Tensor:
        with tf.variable_scope(f"Attention_{index}"):
            query = tf.cast(_linear(tf.concat(tf.nest.flatten(state), 1), depth, True), keys.dtype)
            scores = tf.reduce_sum(tf.tanh(keys + query[:, None]) * direction, 2)
            weights = tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32)), memory.dtype)
            return tf.reduce_sum(weights[..., None] * memory, 1)

    return read


def embedding_attention_decoder(
    decoder_inputs: Sequence[tf.Tensor],
    initial_state: Any,
    attention_states: tf.Tensor,
    cell: Any,
    num_symbols: int,
    embedding_size: int,
    num_heads: int = 1,
    output_size: int | None = None,
    output_projection: Any = None,
    feed_previous: bool = False,
    update_embedding_for_previous: bool = True,
    dtype: tf.DType | None = None,
    scope: Any = None,
    initial_state_attention: bool = False,
) -> Decoded:
    """Run `attention_decoder` on ids of shape [B], which are fed as in `embedding_rnn_decoder`."""
    with tf.variable_scope(scope or "embedding_attention_decoder", dtype=dtype):
        table = embedding_table(num_symbols, embedding_size, output_projection)
        pick = _extract_argmax_and_embed(table, output_projection, update_embedding_for_previous)
        return attention_decoder(
            embedded(table, decoder_inputs),
            initial_state,
            attention_states,
            cell,
            output_size,
            num_heads,
            pick if feed_previous else None,
            initial_state_attention=initial_state_attention,
        )
