"""Splatting and slicing between a lattice's points and vertices, in ops that the target has."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.stages.deeplab.segments import Segments, column_repeater

Product = Callable[[tf.Tensor], tf.Tensor]


class Incidence(NamedTuple):
    """The linear maps between the values of a lattice's n points and those of its V vertices."""

    #: Maps the points' values [n, C] to their weighted sums at the vertices, [V, C].
    splat: Product
    #: Takes weights [n, corners], and returns the map from the vertices' values [V, C] to each
    #: point's weighted sum over its corners, [n, C].
    slicer: Callable[[tf.Tensor], Product]


def incidence(
    context: Context, numbers: tf.Tensor, weights: tf.Tensor, count: tf.Tensor
) -> Incidence:
    """Return the splat and slice maps, built from ops that suit `context`'s device or export.

    `numbers` [n, corners] holds each point's vertices as int64 indices below `count`, and `weights`
    [n, corners] its barycentric weights.
    """
    # ONNX and TFLite have no sparse product, and a GPU has no deterministic one.
    if context.portable:
        return _for_export(Segments(context, _flat(numbers), count), numbers, weights)
    if context.on_gpu and context.deterministic:
        return _by_segments(Segments(context, _flat(numbers), count), numbers, weights)
    return _sparse(numbers, weights, count)


def _flat(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1])


def _points(numbers: tf.Tensor) -> tf.Tensor:
    """Return the point (row) index of each entry of `numbers` [n, corners], as [n x corners]."""
    rows = tf.range(tf.shape(numbers, out_type=tf.int64)[0])
    return _flat(rows[:, None] + tf.zeros_like(numbers))


def _sparse(numbers: tf.Tensor, weights: tf.Tensor, count: tf.Tensor) -> Incidence:
    """Implement `incidence` with sparse matrix products.

    `numbers` [n, corners] are each point's vertices, below `count`, and `weights` their shares.
    """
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
    """Implement `incidence` with segment sums and gathers, which are deterministic on a GPU.

    `vertices` groups the flattened entries of `numbers` by vertex. `numbers` [n, corners] are each
    point's vertices, and `weights` their shares.
    """

    def splat(values: tf.Tensor) -> tf.Tensor:
        shares = weights[:, :, None] * values[:, None]
        return vertices.sum(tf.reshape(shares, [-1, values.shape[1]]))

    def slicer(weights: tf.Tensor) -> Product:
        return lambda values: tf.reduce_sum(tf.gather(values, numbers) * weights[:, :, None], 1)

    return Incidence(splat, slicer)


def _for_export(vertices: Segments, numbers: tf.Tensor, weights: tf.Tensor) -> Incidence:
    """Implement `incidence` in ops that ONNX and TFLite have.

    `vertices` groups the flattened entries of `numbers` by vertex. Slicing gathers one corner at a
    time, because runtimes are slow to sum along a short axis. `numbers` [n, corners] are each
    point's vertices, and `weights` their shares.
    """
    corners = tf.unstack(tf.cast(numbers, tf.int32), axis=1)

    def slicer(weights: tf.Tensor) -> Product:
        pairs = list(zip(corners, map(column_repeater, tf.unstack(weights, axis=1)), strict=True))
        return lambda values: tf.add_n(
            [tf.gather(values, corner) * wide(values.shape[1]) for corner, wide in pairs]
        )

    return Incidence(vertices.weighted_sum(_points(numbers), _flat(weights)), slicer)
