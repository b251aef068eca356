"""One step of beam search: scoring every extension of every beam, and keeping the best.

B is the batch size, W the beam width, V the number of words, and S the length of the source.
"""

from collections import namedtuple
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.seq2seq._common import axis_size, with_rank
from graphkit.tf1_shim.contrib.seq2seq.attention_wrapper import AttentionWrapperState
from graphkit.tf1_shim.contrib.seq2seq.beams import has_axes

PROVIDES = [
    "BeamSearchDecoderOutput",
    "BeamSearchDecoderState",
    "_beam_search_step",
    "_get_scores",
    "_length_penalty",
    "_mask_probs",
    "get_attention_probs",
]

BeamSearchDecoderOutput = namedtuple(
    "BeamSearchDecoderOutput", ["scores", "predicted_ids", "parent_ids"]
)
BeamSearchDecoderState = namedtuple(
    "BeamSearchDecoderState",
    ["cell_state", "log_probs", "finished", "lengths", "accumulated_attention_probs"],
    defaults=[()],  # older programs leave the last field out
)


def _beam_search_step(
    time: Any,
    logits: tf.Tensor,
    next_cell_state: Any,
    beam_state: Any,
    batch_size: Any,
    beam_width: int,
    end_token: Any,
    length_penalty_weight: Any,
    coverage_penalty_weight: Any = 0.0,
) -> tuple[BeamSearchDecoderOutput, BeamSearchDecoderState]:
    """Return the W best extensions under `logits` [B, W, V], and the state of those new beams."""
    finished, words = beam_state.finished, axis_size(logits, -1)
    word_log_probs = _mask_probs(tf.nn.log_softmax(logits), end_token, finished)
    log_probs = beam_state.log_probs[..., None] + word_log_probs

    # The end token counts in the stored length, but not in the length at which it is scored.
    grows = ~finished[..., None] & tf.not_equal(tf.range(words), end_token)
    scored_lengths = beam_state.lengths[..., None] + tf.cast(grows, tf.int64)
    coverage = get_attention_probs(next_cell_state, coverage_penalty_weight)
    if coverage is not None:
        live = tf.cast(~finished, coverage.dtype)[..., None]
        coverage = beam_state.accumulated_attention_probs + coverage * live
    scores = _get_scores(
        log_probs,
        scored_lengths,
        length_penalty_weight,
        coverage_penalty_weight,
        finished,
        coverage,
    )

    candidates = [batch_size, beam_width * words]
    best_scores, best = tf.nn.top_k(tf.reshape(scores, candidates), beam_width)
    for result in (best_scores, best):
        result.set_shape([tf.get_static_value(batch_size), beam_width])
    parents, ids = best // words, best % words

    def inherited(part: Any) -> Any:
        return tf.gather(part, parents, axis=1, batch_dims=1) if has_axes(part, 2) else part

    was_finished = inherited(finished)
    state = BeamSearchDecoderState(
        tf.nest.map_structure(inherited, next_cell_state),
        tf.gather(tf.reshape(log_probs, candidates), best, axis=1, batch_dims=1),
        was_finished | tf.equal(ids, end_token),
        inherited(beam_state.lengths) + tf.cast(~was_finished, tf.int64),
        () if coverage is None else inherited(coverage),
    )
    return BeamSearchDecoderOutput(best_scores, ids, parents), state


def _mask_probs(probs: tf.Tensor, eos_token: Any, finished: tf.Tensor) -> tf.Tensor:
    """Return log-probabilities [B, W, V] in which `finished` beams can only repeat `eos_token`."""
    only_end = tf.one_hot(eos_token, axis_size(probs, 2), 0.0, probs.dtype.min, dtype=probs.dtype)
    masked = tf.where_v2(tf.expand_dims(finished, 2), only_end, probs)
    masked.set_shape(probs.shape)
    return masked


def _length_penalty(sequence_lengths: tf.Tensor, penalty_factor: Any) -> Any:
    """Return ((5 + length) / 6) ** `penalty_factor`, by which log-probabilities are divided."""
    factor = tf.reshape(tf.cast(penalty_factor, tf.float32), [])
    if _is_zero(penalty_factor):
        return 1.0
    return (5.0 + tf.cast(sequence_lengths, tf.float32)) ** factor / 6.0**factor


def _get_scores(
    log_probs: tf.Tensor,
    sequence_lengths: tf.Tensor,
    length_penalty_weight: Any,
    coverage_penalty_weight: Any = 0.0,
    finished: Any = None,
    accumulated_attention_probs: Any = None,
) -> tf.Tensor:
    """Return the penalised scores [B, W, V].

    Only `finished` [B, W] beams pay for source positions whose attention so far, [B, W, S], is less
    than 1. Positions with none at all are padding, and cost nothing.
    """
    divisor = _length_penalty(sequence_lengths, length_penalty_weight)
    scores = log_probs / tf.cast(divisor, log_probs.dtype)
    if _is_zero(coverage_penalty_weight):
        return scores
    weight = with_rank(coverage_penalty_weight, "coverage_penalty_weight", 0)
    attended = accumulated_attention_probs
    covered = tf.where(tf.equal(attended, 0), tf.ones_like(attended), tf.minimum(attended, 1))
    penalty = tf.reduce_sum(tf.log(covered), 2) * tf.cast(finished, scores.dtype)
    return scores + (penalty * tf.cast(weight, scores.dtype))[..., None]


def get_attention_probs(next_cell_state: Any, coverage_penalty_weight: Any) -> tf.Tensor | None:
    """Return the alignments [B, W, S] in a cell's state, or None if there is no coverage penalty.

    They are the mean over the attention layers, of the mean over each layer's mechanisms.
    """
    if _is_zero(coverage_penalty_weight):
        return None
    layers = [next_cell_state, *(next_cell_state if isinstance(next_cell_state, tuple) else ())]
    attending = [layer for layer in layers if isinstance(layer, AttentionWrapperState)]
    if not attending:
        raise ValueError(
            f"coverage_penalty_weight is {coverage_penalty_weight}, but the cell has no attention. "
            "Set it to 0, or use an AttentionWrapper."
        )
    if isinstance(next_cell_state, AttentionWrapperState):
        attending = [next_cell_state]
    means = [tf.reduce_mean(tf.stack(tf.nest.flatten(each.alignments)), 0) for each in attending]
    return tf.reduce_mean(tf.stack(means), 0)


def _is_zero(weight: Any) -> bool:
    """Return whether a penalty's weight is known to be 0 when the graph is built."""
    return bool(tf.get_static_value(weight) == 0)
