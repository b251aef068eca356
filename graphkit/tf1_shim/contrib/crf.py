"""`tf.contrib.crf`: linear-chain conditional random fields.

Scores are [B, T, N] for N tags, tags are [B, T], and lengths are [B]. `transition_params[i, j]` is
the score of the tag j after the tag i.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cells import RNNCell

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    members: list[Any] = [
        *(crf_binary_score, crf_decode, crf_log_likelihood, crf_log_norm, crf_sequence_score),
        *(crf_multitag_sequence_score, crf_unary_score, viterbi_decode),
        *(CrfDecodeBackwardRnnCell, CrfDecodeForwardRnnCell, CrfForwardRnnCell),
    ]
    return package("crf", inner=["python.ops.crf"], **{each.__name__: each for each in members})


def crf_log_likelihood(
    inputs: Any, tag_indices: Any, sequence_lengths: Any, transition_params: Any = None
) -> tuple[tf.Tensor, Any]:
    """Return (the log-probability [B] of the tags, the transitions, which it makes if need be)."""
    inputs = tf.convert_to_tensor(inputs)
    if transition_params is None:
        tags = tf.dimension_value(inputs.shape[2])
        transition_params = tf.get_variable("transitions", [tags, tags])
    score = crf_sequence_score(inputs, tag_indices, sequence_lengths, transition_params)
    return score - crf_log_norm(inputs, sequence_lengths, transition_params), transition_params


def crf_sequence_score(
    inputs: Any, tag_indices: Any, sequence_lengths: Any, transition_params: Any
) -> tf.Tensor:
    """Return the unnormalised score [B] of the tags."""
    unary = crf_unary_score(tag_indices, sequence_lengths, inputs)
    return unary + crf_binary_score(tag_indices, sequence_lengths, transition_params)


def crf_unary_score(tag_indices: Any, sequence_lengths: Any, inputs: Any) -> tf.Tensor:
    """Return the sum [B] of each position's score for its tag."""
    tags, valid = _without_padding(tag_indices, sequence_lengths)
    scores = tf.gather(tf.convert_to_tensor(inputs), tags, axis=2, batch_dims=2)
    return tf.reduce_sum(_zero_unless(valid, scores), 1)


def crf_binary_score(tag_indices: Any, sequence_lengths: Any, transition_params: Any) -> tf.Tensor:
    """Return the sum [B] of the scores of the transitions between neighbouring tags."""
    tags, valid = _without_padding(tag_indices, sequence_lengths)
    scores = tf.gather_nd(transition_params, tf.stack([tags[:, :-1], tags[:, 1:]], 2))
    return tf.reduce_sum(_zero_unless(valid[:, 1:], scores), 1)


def crf_log_norm(inputs: Any, sequence_lengths: Any, transition_params: Any) -> tf.Tensor:
    """Return the log-sum-exp [B] of the scores of all sequences of tags, or 0 for no length."""
    inputs = tf.convert_to_tensor(inputs)

    def step(totals: tf.Tensor, scores: tf.Tensor, moves: tf.Tensor) -> tf.Tensor:
        return tf.where(moves, _sum_step(scores, totals, transition_params), totals)

    totals = _scan_positions(step, inputs, sequence_lengths, inputs[:, 0])[-1]
    return _zero_unless(tf.greater(sequence_lengths, 0), tf.reduce_logsumexp(totals, 1))


def crf_multitag_sequence_score(
    inputs: Any, tag_bitmap: Any, sequence_lengths: Any, transition_params: Any
) -> tf.Tensor:
    """Return the log-sum-exp [B] of the scores of the sequences that `tag_bitmap` allows."""
    inputs = tf.convert_to_tensor(inputs)
    allowed = tf.where(tag_bitmap, inputs, tf.zeros_like(inputs) - np.inf)
    # 1.15 did not read the lengths when T was 1.
    shortest = tf.cast(tf.equal(tf.shape(inputs)[1], 1), tf.int32)
    lengths = tf.maximum(tf.cast(sequence_lengths, tf.int32), shortest)
    return crf_log_norm(allowed, lengths, transition_params)


def crf_decode(
    potentials: Any, transition_params: Any, sequence_length: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return (the best tags [B, T], int32 with zeros as padding; their score [B]).

    A length of 0 counts as 1.
    """
    potentials = tf.convert_to_tensor(potentials)
    first = potentials[:, 0]
    same_tag = tf.zeros_like(first, tf.int32) + tf.range(tf.shape(first)[1])

    def forward(last: tuple[Any, Any], scores: tf.Tensor, moves: tf.Tensor) -> tuple[Any, Any]:
        previous_tags, best = _max_step(scores, last[1], transition_params)
        return tf.where(moves, previous_tags, same_tag), tf.where(moves, best, last[1])

    def backward(tags: tf.Tensor, previous_tags: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.gather(previous_tags, tags, axis=1, batch_dims=1), tags.shape)

    pointers, best = _scan_positions(forward, potentials, sequence_length, (same_tag, first))
    last_tags = tf.argmax(best[-1], 1, output_type=tf.int32)
    path = tf.scan(backward, tf.concat([pointers[1:], [same_tag]], 0), last_tags, reverse=True)
    tags, _ = _without_padding(tf.transpose(path), tf.maximum(sequence_length, 1))
    tags.set_shape(potentials.shape[:2])
    return tags, tf.reduce_max(best[-1], 1)


def viterbi_decode(score: Any, transition_params: Any) -> tuple[list[Any], Any]:
    """Return (the best tags, their score) for one sequence's `score` [T, N], in NumPy."""
    score = np.asarray(score)
    best, pointers = score[0], []
    for position in score[1:]:
        paths = best[:, None] + transition_params
        pointers.append(paths.argmax(0).astype(np.int32))
        best = (position + paths.max(0)).astype(score.dtype)
    tags = [best.argmax()]
    while pointers:
        tags.append(pointers.pop()[tags[-1]])
    return tags[::-1], best.max()


def _sum_step(scores: tf.Tensor, totals: tf.Tensor, transitions: Any) -> tf.Tensor:
    """Extend the log-sum-exp [B, N] of the paths that end in each tag by one position."""
    return scores + tf.reduce_logsumexp(tf.expand_dims(totals, 2) + transitions, 1)


def _max_step(scores: tf.Tensor, best: tf.Tensor, transitions: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Extend the best path to each tag by one position. Return (its previous tag, its score)."""
    paths = tf.expand_dims(best, 2) + transitions
    return tf.argmax(paths, 1, output_type=tf.int32), scores + tf.reduce_max(paths, 1)


def _scan_positions(step: Callable[..., Any], scores: tf.Tensor, lengths: Any, start: Any) -> Any:
    """Return the states [T, ...] that `step(state, scores [B, N], moves [B])` gives in turn.

    `moves` is false in the padding, and at the first position, which `start` already covers. That
    position is still visited, because a scan of no steps fails when T is 1.
    """
    positions = tf.range(tf.shape(scores)[1])[:, None]
    moves = (positions > 0) & (positions < tf.cast(lengths, tf.int32))
    return tf.scan(
        lambda state, each: step(state, *each), (tf.transpose(scores, [1, 0, 2]), moves), start
    )


def _without_padding(tags: Any, lengths: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Return (`tags` with zeros as padding, the [B, T] mask of the other positions)."""
    tags = tf.convert_to_tensor(tags)
    valid = tf.sequence_mask(lengths, tf.shape(tags)[1])
    return _zero_unless(valid, tags), valid


def _zero_unless(keep: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.where(keep, values, tf.zeros_like(values))


class _TransitionCell(RNNCell):
    """A cell whose inputs, state and outputs are all [B, N]."""

    def __init__(self, transition_params: Any) -> None:
        super().__init__()
        self._transition_params = tf.expand_dims(transition_params, 0)
        self._num_tags = tf.dimension_value(self._transition_params.shape[1])

    state_size = output_size = property(lambda self: self._num_tags)


class CrfForwardRnnCell(_TransitionCell):
    """One step of the forward algorithm."""

    def __call__(self, inputs: tf.Tensor, state: tf.Tensor, scope: Any = None) -> tuple[Any, Any]:
        totals = _sum_step(inputs, state, self._transition_params)
        return totals, totals


class CrfDecodeForwardRnnCell(_TransitionCell):
    """One step of Viterbi's algorithm. It outputs the best previous tag for each tag."""

    def __call__(self, inputs: tf.Tensor, state: tf.Tensor, scope: Any = None) -> tuple[Any, Any]:
        return _max_step(inputs, state, self._transition_params)


class CrfDecodeBackwardRnnCell(RNNCell):
    """Steps back from the tags in its state [B, 1], along `CrfDecodeForwardRnnCell`'s outputs."""

    state_size = output_size = 1

    def __init__(self, num_tags: int) -> None:
        super().__init__()
        self._num_tags = num_tags

    def __call__(self, inputs: tf.Tensor, state: tf.Tensor, scope: Any = None) -> tuple[Any, Any]:
        tags = tf.gather(inputs, state, axis=1, batch_dims=1)
        return tags, tags
