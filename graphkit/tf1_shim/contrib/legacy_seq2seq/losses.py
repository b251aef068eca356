"""Losses of unrolled sequences, and one copy of a model for each bucket of lengths."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow.compat.v1 as tf

PROVIDES = ["model_with_buckets", "sequence_loss", "sequence_loss_by_example"]

_NO_WEIGHT = 1e-12  # keeps a sequence whose weights are all zero from dividing by zero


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


def sequence_loss(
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


def model_with_buckets(
    encoder_inputs: Sequence[tf.Tensor],
    decoder_inputs: Sequence[tf.Tensor],
    targets: Sequence[tf.Tensor],
    weights: Sequence[tf.Tensor],
    buckets: Sequence[tuple[int, int]],
    seq2seq: Callable[[Any, Any], tuple[Any, Any]],
    softmax_loss_function: Callable[..., tf.Tensor] | None = None,
    per_example_loss: bool = False,
    name: str | None = None,
) -> tuple[list[Any], list[tf.Tensor]]:
    """Return (outputs, losses), each with an item per bucket. The buckets share their variables.

    A bucket is (encoder steps, decoder steps). `seq2seq(encoder inputs, decoder inputs)` gets that
    many of each, and returns (outputs, state). A loss is a scalar, or [B] with `per_example_loss`.
    """
    longest_source, longest_target = buckets[-1][:2]
    for title, given, needed in (
        ("encoder_inputs", encoder_inputs, longest_source),
        ("targets", targets, longest_target),
        ("weights", weights, longest_target),
    ):
        if len(given) < needed:
            raise ValueError(f"{title} has {len(given)} steps, and the last bucket needs {needed}.")
    loss = sequence_loss_by_example if per_example_loss else sequence_loss
    outputs: list[Any] = []
    losses = []
    with tf.name_scope(name, "model_with_buckets"):
        for source_steps, steps, *_ in buckets:
            with tf.variable_scope(tf.get_variable_scope(), reuse=bool(outputs) or None):
                logits, _ = seq2seq(encoder_inputs[:source_steps], decoder_inputs[:steps])
                truth = (targets[:steps], weights[:steps])
                losses.append(loss(logits, *truth, softmax_loss_function=softmax_loss_function))
                outputs.append(logits)
    return outputs, losses
