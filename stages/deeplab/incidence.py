"""Carrying values between a lattice's points and its vertices, in the ops that a target has."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.stages.deeplab.segments import Segments, widened

Product = Callable[[tf.Tensor], tf.Tensor]


class Incidence(NamedTuple):
    #: Points' values [n, C] to their weighted sums at the vertices, [V, C].
    splat: Product
    #: For any weights [n, corners]: from [V, C] to each point's weighted sum over its corners.
    reader: Callable[[tf.Tensor], Product]


def incidence(
    context: Context, numbers: tf.Tensor, weights: tf.Tensor, count: tf.Tensor
) -> Incidence:
    """Each point has the vertices `numbers` [n, corners], int64 below `count`, with `weights`."""
    # ONNX and TFLite have no sparse product, and a GPU has no deterministic one.
    if context.portable:
        return _for_export(Segments(context, _flat(numbers), count), numbers, weights)
    if context.on_gpu and context.deterministic:
        return _by_segments(Segments(context, _flat(numbers), count), numbers, weights)
    return _sparse(numbers, weights, count)


def _flat(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1])


def _points(numbers: tf.Tensor) -> tf.Tensor:
    """The row of each entry, flattened."""
    rows = tf.range(tf.shape(numbers, out_type=tf.int64)[0])
    return _flat(rows[:, None] + tf.zeros_like(numbers))


def _sparse(numbers: tf.Tensor, weights: tf.Tensor, count: tf.Tensor) -> Incidence:
    entries = tf.stack([_points(numbers), _flat(numbers)], 1)
    shape = tf.stack([tf.shape(numbers, out_type=tf.int64)[0], count])

    def product(weights: tf.Tensor, transpose: bool = False) -> Product:
        matrix = tf.SparseTensor(entries, _flat(weights), shape)

        def times(values: tf.Tensor) -> tf.Tensor:
            result = tf.sparse.sparse_dense_matmul(matrix, values, adjoint_a=transpose)
            result.set_shape([None if transpose else numbers.shape[0], values.shape[1]])
            return result

        return times

    return Incidence(product(weights, transpose=True), product)


def _by_segments(vertices: Segments, numbers: tf.Tensor, weights: tf.Tensor) -> Incidence:
    def splat(values: tf.Tensor) -> tf.Tensor:
        shares = weights[:, :, None] * values[:, None]
        return vertices.sum(tf.reshape(shares, [-1, values.shape[1]]))

    def reader(weights: tf.Tensor) -> Product:
        return lambda values: tf.reduce_sum(tf.gather(values, numbers) * weights[:, :, None], 1)

    return Incidence(splat, reader)


def _for_export(vertices: Segments, numbers: tf.Tensor, weights: tf.Tensor) -> Incidence:
    """Corner by corner, because runtimes are slow to sum along a short axis."""
    corners = tf.unstack(tf.cast(numbers, tf.int32), axis=1)

    def reader(weights: tf.Tensor) -> Product:
        pairs = list(zip(corners, map(widened, tf.unstack(weights, axis=1)), strict=True))
        return lambda values: tf.add_n(
            [tf.gather(values, corner) * wide(values.shape[1]) for corner, wide in pairs]
        )

    return Incidence(vertices.weighted_sum(_points(numbers), _flat(weights)), reader)
