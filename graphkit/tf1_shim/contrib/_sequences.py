"""The parts of `contrib.rnn`, `contrib.legacy_seq2seq` and `contrib.seq2seq` that no package has.

Arguments, scopes and results are as TensorFlow 1.15 documents them, so that names match.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow.compat.v1 as tf

_NO_WEIGHT = 1e-12  # keeps a sequence whose weights are all zero from dividing by zero


def rnn_decoder(
    decoder_inputs: Sequence[tf.Tensor],
    initial_state: Any,
    cell: Any,
    loop_function: Callable[[tf.Tensor, int], tf.Tensor] | None = None,
    scope: Any = None,
) -> tuple[list[tf.Tensor], Any]:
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


def sequence_loss_by_example(
    logits: Sequence[tf.Tensor],
    targets: Sequence[tf.Tensor],
    weights: Sequence[tf.Tensor],
    average_across_timesteps: bool = True,
    softmax_loss_function: Callable[..., tf.Tensor] | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Return each sequence's weighted cross-entropy, of shape [B].

    The lists hold one tensor per time step: `logits` [B, classes], `targets` [B] and `weights` [B].
    `average_across_timesteps` divides each sequence's sum by its total weight.
    `softmax_loss_function(labels=, logits=)` replaces the cross-entropy of one step, and returns
    [B].
    """

    def step_loss(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        if softmax_loss_function:
            return softmax_loss_function(labels=labels, logits=scores)
        flat = tf.reshape(labels, [-1])
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels=flat, logits=scores)

    with tf.name_scope(name or "sequence_loss_by_example"):
        steps = zip(logits, targets, weights, strict=True)
        total = tf.add_n([step_loss(scores, labels) * weight for scores, labels, weight in steps])
        return total / (tf.add_n(list(weights)) + _NO_WEIGHT) if average_across_timesteps else total


def legacy_sequence_loss(
    logits: Sequence[tf.Tensor],
    targets: Sequence[tf.Tensor],
    weights: Sequence[tf.Tensor],
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    softmax_loss_function: Callable[..., tf.Tensor] | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Return the weighted cross-entropy of a batch of sequences, as a scalar.

    The lists hold one tensor per time step: `logits` [B, classes], `targets` [B] and `weights` [B].
    `average_across_timesteps` divides each sequence's sum by its total weight, and
    `average_across_batch` takes the mean of the sequences instead of their sum.
    `softmax_loss_function(labels=, logits=)` replaces the cross-entropy of one step, and returns
    [B].
    """
    with tf.name_scope(name or "sequence_loss"):
        each = sequence_loss_by_example(
            logits, targets, weights, average_across_timesteps, softmax_loss_function
        )
        return tf.reduce_mean(each) if average_across_batch else tf.reduce_sum(each)


def sequence_loss(
    logits: tf.Tensor,
    targets: tf.Tensor,
    weights: tf.Tensor,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    """Return the weighted cross-entropy of `logits` [B, T, classes] against `targets` [B, T].

    `weights` is [B, T]. An axis that is not averaged stays in the result. So it is a scalar by
    default, [B] without `average_across_batch`, [T] without `average_across_timesteps`, and [B, T]
    without both.
    """
    axes = []
    if average_across_batch:
        axes.append(0)
    if average_across_timesteps:
        axes.append(1)
    with tf.name_scope(name or "sequence_loss"):
        each = (
            tf.nn.sparse_softmax_cross_entropy_with_logits(labels=targets, logits=logits) * weights
        )
        return (
            tf.div_no_nan(tf.reduce_sum(each, axes), tf.reduce_sum(weights, axes)) if axes else each
        )
