"""Sums over groups of rows."""

import tensorflow.compat.v1 as tf

from graphkit import Context

_FIXED_POINT = 2.0**30


class Segments:
    """Row i belongs to group `ids[i]`, an int64 below `count`."""

    def __init__(self, context: Context, ids: tf.Tensor, count: tf.Tensor) -> None:
        self._portable = context.portable
        self._ids, self._count = ids, count
        if self._portable:
            # One blank row is added to each group, so that none is missing from the order.
            padded = tf.cast(tf.concat([ids, tf.range(count)], 0), tf.int32)
            descending, self._order = tf.math.top_k(-padded, tf.size(padded))
            last = tf.not_equal(descending, tf.concat([descending[1:], [1]], 0))
            self._ends = tf.reshape(tf.where_v2(last), [-1])

    def sum(self, rows: tf.Tensor) -> tf.Tensor:
        """[n, C] to [count, C]. An export needs each total to stay below 2^33."""
        if not self._portable:
            return tf.unsorted_segment_sum(rows, self._ids, self._count)
        # In ONNX, a segment sum pads every group to the largest, and a scatter's threads race.
        # Differences of a running total do neither, and in fixed point they lose no precision.
        rows = tf.pad(rows, [[0, tf.cast(self._count, tf.int32)], [0, 0]])
        fixed = tf.cast(tf.gather(rows, self._order) * _FIXED_POINT, tf.int64)
        totals = tf.gather(tf.cumsum(fixed), self._ends)
        before = tf.concat([tf.zeros_like(totals[:1]), totals[:-1]], 0)
        return tf.cast(totals - before, tf.float32) * (1 / _FIXED_POINT)
