"""Segment sums that also export efficiently."""

from collections.abc import Callable
from functools import cache

import tensorflow.compat.v1 as tf

from graphkit import Context

_FIXED_POINT = 2.0**30
_BLOCK = 8  # rows


class Segments:
    """A grouping of n rows for segment sums: row i is in group `ids[i]`, an int64 below `count`.

    In ONNX, a segment sum pads every group to the largest, and a scatter's threads race. So an
    export sorts the rows by group and takes differences of a running total: in float32 within short
    blocks, and across them in fixed point, which loses no precision however long it runs.
    """

    def __init__(self, context: Context, ids: tf.Tensor, count: tf.Tensor) -> None:
        self._portable = context.portable
        self._ids, self._count = ids, count
        if not self._portable:
            return
        # One blank row is added to each group, so that none is missing from the order.
        padded = tf.cast(tf.concat([ids, tf.range(count)], 0), tf.int32)
        descending, order = tf.math.top_k(-padded, tf.size(padded))
        last = tf.not_equal(descending, tf.concat([descending[1:], [1]], 0))
        ends = tf.cast(tf.reshape(tf.where_v2(last), [-1]), tf.int32)
        # The padding of the last block comes after every group's end, so no sum includes it.
        blocks = tf.size(order) // _BLOCK + 1
        order = tf.pad(tf.minimum(order, tf.size(ids)), [[0, blocks * _BLOCK - tf.size(order)]])
        #: Every block's first row, then every block's second, and so on. Row n is the blank one.
        self._order = tf.reshape(tf.transpose(tf.reshape(order, [-1, _BLOCK])), [-1])
        self._end_blocks = ends // _BLOCK
        self._ends = (ends - self._end_blocks * _BLOCK) * blocks + self._end_blocks

    def sum(self, rows: tf.Tensor) -> tf.Tensor:
        """Sum `rows` [n, C] by group, to [count, C]. In an export, totals must be below 2^33."""
        if not self._portable:
            return tf.unsorted_segment_sum(rows, self._ids, self._count)
        return self._sum_in_order(self._in_order(rows))

    def weighted_sum(
        self, sources: tf.Tensor, weights: tf.Tensor
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        """Return a function from `values` [m, C] to `sum(values[sources] * weights[:, None])`.

        `sources` and `weights` are [n]. It works only in an export, where it is faster than `sum`
        because both are sorted only once.
        """
        sources, wide = self._in_order(sources), column_repeater(self._in_order(weights))
        return lambda values: self._sum_in_order(tf.gather(values, sources) * wide(values.shape[1]))

    def _in_order(self, rows: tf.Tensor) -> tf.Tensor:
        """Rearrange `rows` [n, ...] for `_sum_in_order`, with rows of zeros as padding."""
        return tf.gather(tf.concat([rows, tf.zeros_like(rows[:1])], 0), self._order)

    def _sum_in_order(self, rows: tf.Tensor) -> tf.Tensor:
        """Return the group sums [count, C] of `rows` that `_in_order` has arranged."""
        channels = rows.shape[1]
        within = tf.cumsum(tf.reshape(rows, [_BLOCK, -1]))
        blocks = _to_fixed_point(tf.reshape(within[-1], [-1, channels]))
        totals = tf.gather(tf.cumsum(blocks, exclusive=True), self._end_blocks)
        totals += _to_fixed_point(tf.gather(tf.reshape(within, [-1, channels]), self._ends))
        before = tf.concat([tf.zeros_like(totals[:1]), totals[:-1]], 0)
        return tf.cast(totals - before, tf.float32) * (1 / _FIXED_POINT)


def column_repeater(weights: tf.Tensor) -> Callable[[int], tf.Tensor]:
    """Return a function of C that repeats `weights` [n] to [n, C], built once for each C.

    It replaces broadcasting, at which runtimes are slow along a short axis.
    """
    return cache(lambda channels: tf.matmul(weights[:, None], tf.ones([1, channels])))


def _to_fixed_point(x: tf.Tensor) -> tf.Tensor:
    """Convert floats to int64 fixed point with 30 fractional bits."""
    return tf.cast(x * _FIXED_POINT, tf.int64)
