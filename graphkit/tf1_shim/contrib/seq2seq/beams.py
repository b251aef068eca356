"""Laying tensors out by beam, and following beams back through their parents.

B is the batch size, W the beam width, and T the number of steps.
"""

from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.seq2seq._common import axis_size

PROVIDES = [
    "_maybe_tensor_gather_helper",
    "_tensor_gather_helper",
    "_tile_batch",
    "gather_tree",
    "gather_tree_from_array",
    "tile_batch",
]


def tile_batch(t: Any, multiplier: Any, name: str | None = None) -> Any:
    """Repeat each row of the nested `t` in place, from [B, ...] to [B * multiplier, ...]."""
    with tf.name_scope(name, "tile_batch"):
        return tf.nest.map_structure(lambda part: _tile_batch(part, multiplier), t)


def _tile_batch(t: Any, multiplier: Any) -> tf.Tensor:
    t = tf.convert_to_tensor(t)
    if not t.shape.ndims:
        raise ValueError(
            f"tile_batch needs a batch axis and a known rank, but got the shape {t.shape}. "
            "Declare the shape with set_shape."
        )
    first, *rest = (axis_size(t, axis) for axis in range(t.shape.ndims))
    copies = tf.tile(tf.expand_dims(t, 1), [1, multiplier] + [1] * len(rest))
    return tf.reshape(copies, [first * multiplier, *rest])


def gather_tree(
    step_ids: Any,
    parent_ids: Any,
    max_sequence_lengths: Any,
    end_token: Any,
    name: str | None = None,
) -> tf.Tensor:
    """Return the whole sequence [T, B, W] of each final beam.

    At each step, a beam chose `step_ids` [T, B, W] to extend the beam `parent_ids` [T, B, W] of the
    step before. From a sequence's first `end_token` or `max_sequence_lengths` [B] on, the result
    holds `end_token`.
    """
    with tf.name_scope(name, "GatherTree"):
        step_ids, parent_ids = (
            tf.convert_to_tensor(ids, tf.int32) for ids in (step_ids, parent_ids)
        )
        ends = tf.convert_to_tensor(end_token, tf.int32)
        running = _running(tf.expand_dims(max_sequence_lengths, 1), parent_ids)
        ids = tf.gather(step_ids, _ancestors(parent_ids, running), axis=2, batch_dims=2)
        earlier_ends = tf.cumsum(tf.cast(tf.equal(ids, ends), tf.int32), exclusive=True)
        sequences = tf.where_v2(running & tf.equal(earlier_ends, 0), ids, ends)
        sequences.set_shape(step_ids.shape)
        return sequences


def gather_tree_from_array(t: Any, parent_ids: Any, sequence_length: Any) -> tf.Tensor:
    """Reorder `t`, [T, B, W, ...] or [T, B * W, ...], so that it follows each final beam back.

    `parent_ids` is [T, B, W]. Steps beyond a beam's `sequence_length` [B, W] stay where they are.
    """
    t, parent_ids = tf.convert_to_tensor(t), tf.convert_to_tensor(parent_ids, tf.int32)
    longest = tf.reduce_max(sequence_length, 1, keepdims=True)
    ancestors = _ancestors(parent_ids, _running(longest, parent_ids))
    shape = tf.shape(parent_ids)
    beams = tf.where_v2(_running(sequence_length, parent_ids), ancestors, tf.range(shape[2]))
    by_beam = tf.reshape(t, tf.concat([shape, [-1]], 0))
    return tf.reshape(tf.gather(by_beam, beams, axis=2, batch_dims=2), tf.shape(t))


def _running(lengths: Any, parent_ids: tf.Tensor) -> tf.Tensor:
    """Return whether each of the T steps is within `lengths` [B, W or 1], as [T, B, W or 1]."""
    return tf.range(tf.shape(parent_ids)[0])[:, None, None] < tf.cast(lengths, tf.int32)


def _ancestors(parent_ids: tf.Tensor, running: tf.Tensor) -> tf.Tensor:
    """Return the place [T, B, W] that each final beam had at each step.

    Beams keep their places over the steps that are not `running` [T, B, 1].
    """
    places = tf.zeros_like(parent_ids[0]) + tf.range(tf.shape(parent_ids)[2])
    moves = tf.concat([tf.where_v2(running, parent_ids, places)[1:], [places]], 0)

    def step_back(later: tf.Tensor, parents: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.gather(parents, later, axis=1, batch_dims=1), places.shape)

    return tf.scan(step_back, moves, places, reverse=True)


def _tensor_gather_helper(
    gather_indices: tf.Tensor,
    gather_from: tf.Tensor,
    batch_size: Any,
    range_size: Any,
    gather_shape: list[Any],
    name: str | None = None,
) -> tf.Tensor:
    """Return the entries `gather_indices` [B, W] among each example's `range_size` candidates.

    A candidate is a scalar if `gather_shape` has one item, and otherwise a slice of `gather_from`
    [B, W, ...].
    """
    with tf.name_scope(name, "tensor_gather_helper"):
        if len(gather_shape) == 1:
            gather_from = tf.reshape(gather_from, [batch_size, range_size])
        return tf.gather(gather_from, gather_indices, axis=1, batch_dims=1)


def _maybe_tensor_gather_helper(
    gather_indices: tf.Tensor,
    gather_from: Any,
    batch_size: Any,
    range_size: Any,
    gather_shape: list[Any],
) -> Any:
    """Like `_tensor_gather_helper`, but return what has no beam axis as it is."""
    if not has_axes(gather_from, len(gather_shape)):
        return gather_from
    return _tensor_gather_helper(gather_indices, gather_from, batch_size, range_size, gather_shape)


def has_axes(state: Any, count: int) -> bool:
    """Return whether a part of a cell's state is a tensor with at least `count` axes."""
    if isinstance(state, tf.TensorArray):
        return False
    if state.shape.ndims is None:
        raise ValueError(
            f"Beam search needs the rank of each part of the state, and that of {state.name} is "
            "unknown. Declare it with set_shape."
        )
    return state.shape.ndims >= count
