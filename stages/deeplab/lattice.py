"""Gaussian filtering on the permutohedral lattice (Adams, Baek and Davis 2010), in stock ops.

A point with d features lies in a simplex of d + 1 vertices. Filtering spreads each point's value
over its vertices (splat), blurs along the lattice's d + 1 axes, and reads it back (slice).
"""

from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.stages.deeplab.incidence import incidence


class Lattice:
    """A Gaussian filter over B images of n points each, with `features` [B, n, d].

    Features are in units of the kernel's standard deviation. The images do not interact. Values to
    filter have one row for each point: [B x n, C].
    """

    def __init__(self, context: Context, features: tf.Tensor) -> None:
        self._context = context
        self._corners = features.shape[-1] + 1
        origins, ranks, weights = _simplices(_with_padding_point(tf.stop_gradient(features)))
        keys, steps = _vertex_keys(origins, ranks)
        vertices, numbers = tf.unique(tf.reshape(keys, [-1]), tf.int64)
        count = tf.size(vertices, out_type=tf.int64)
        self._neighbours = _find_neighbours(vertices, steps)
        numbers = tf.reshape(numbers, tf.shape(weights))
        numbers, weights = (tf.reshape(x[:, :-1], [-1, self._corners]) for x in (numbers, weights))
        self._incidence = incidence(context, numbers, weights, count)
        ones = tf.ones_like(weights[:, :1])
        self._sums = self._incidence.slicer(weights)
        self._means = self._incidence.slicer(weights / self.filter(ones))

    def filter(self, values: tf.Tensor) -> tf.Tensor:
        """Return for each point the sum of its image's `values`, weighted by about exp(-r^2 / 2).

        r is the distance between features. `values` and the result are [B x n, C].
        """
        return self._sums(self._blur(self._incidence.splat(values))) * self._gain

    def average(self, values: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
        """Return `filter(values) / filter(ones)` times the transpose of `matrix` [C, C].

        `values` and the result are [B x n, C]. The matrix commutes with the filter, so it is
        applied to the vertices, which are fewer than the points.
        """
        mixed = tf.matmul(self._incidence.splat(values), matrix * self._gain, transpose_b=True)
        return self._means(self._blur(mixed))

    @property
    def _gain(self) -> float:
        """The filter's constant normalisation factor, 1 / (1 + 2^-d)."""
        return 1 / (1 + 2.0 ** (1 - self._corners))

    def _blur(self, values: tf.Tensor) -> tf.Tensor:
        """Blur vertex `values` [V, C] along every axis, with a custom gradient in training."""

        # Each axis is symmetric, so the transpose takes them in reverse and needs no scatter.
        @tf.custom_gradient
        def blur(x: tf.Tensor) -> Any:
            return _blur(x, self._neighbours), lambda dy: _blur(dy, self._neighbours[::-1])

        return blur(values) if self._context.training else _blur(values, self._neighbours)


def _with_padding_point(features: tf.Tensor) -> tf.Tensor:
    """Append to `features` [B, n, d] one point that will carry no value, giving [B, n + 1, d].

    The original works on four points at a time and fills the last group with zeros. Their vertices
    pass values on during the blur, so weights trained with it expect them. The new point is
    therefore the origin or, if n is a multiple of 4, a harmless copy of the first point.
    """
    groups_are_full = tf.equal(tf.shape(features)[1] % 4, 0)
    return tf.concat([features, features[:, :1] * tf.cast(groups_are_full, tf.float32)], 1)


def _simplices(features: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor], tf.Tensor]:
    """Return the origins, ranks and weights of the simplices around `features` [B, n, d].

    Points are lifted to d + 1 coordinates that sum to 0. `origins` and `ranks` hold one [B, n]
    tensor of whole numbers for each coordinate: the simplex's vertex 0 divided by d + 1, and the
    rank of the point's offset from that vertex (0 for the largest). The barycentric weights are
    [B, n, d + 1].
    """
    d = features.shape[-1]
    corners = d + 1
    lifted: list[tf.Tensor] = []
    tail = tf.zeros_like(features[:, :, 0])
    for j, feature in reversed(list(enumerate(tf.unstack(features, axis=2), 1))):
        stretched = feature * (corners * np.sqrt(2 / 3 / (j * (j + 1))))
        lifted.insert(0, tail - j * stretched)
        tail += stretched
    lifted.insert(0, tail)

    nearest = [tf.round(e * (1 / corners)) for e in lifted]
    residuals = [e - corners * a for e, a in zip(lifted, nearest, strict=True)]
    # Rounding may leave the plane; that excess shifts the ranks, and some wrap around.
    excess = tf.add_n(nearest)
    origins, ranks, offsets = [], [], []
    for i, residual in enumerate(residuals):
        ahead = [r >= residual for r in residuals[:i]] + [r > residual for r in residuals[i + 1 :]]
        rank = tf.add_n([excess, *(tf.cast(flag, tf.float32) for flag in ahead)])
        wrap = tf.cast(rank < 0, tf.float32) - tf.cast(rank > d, tf.float32)
        origins.append(nearest[i] + wrap)
        ranks.append(rank + corners * wrap)
        offsets.append(residual * (1 / corners) - wrap)

    ascending = _sort(offsets)
    gaps = [high - low for low, high in pairwise(ascending)]
    return origins, ranks, tf.stack([1 + ascending[0] - ascending[-1], *gaps], 2)


def _sort(columns: list[tf.Tensor]) -> list[tf.Tensor]:
    """Sort a few tensors of one shape element-wise: the first result has the smallest values."""
    columns = list(columns)
    for end in range(len(columns) - 1, 0, -1):
        for i in range(end):
            pair = columns[i : i + 2]
            columns[i : i + 2] = tf.minimum(*pair), tf.maximum(*pair)
    return columns


def _vertex_keys(origins: list[tf.Tensor], ranks: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """Return int64 keys [B, n, d + 1] of each point's vertices, and each axis's step [d + 1].

    `origins` and `ranks` each hold d + 1 tensors [B, n], one for each lifted coordinate.

    The arguments come from `_simplices`. Adding a step to a key moves one vertex along that axis.
    The first d axes are a basis of the lattice, and a step along the last is a step back along all
    of them. So a key is a number with d digits, each as wide as these points need, and one more
    digit for the image.
    """
    d = len(origins) - 1
    digits = [origin - origins[d] for origin in origins[:d]]
    steps = [tf.constant(1, tf.int64)]
    for digit in digits:
        span = tf.reduce_max(digit) - tf.reduce_min(digit)
        steps.append(steps[-1] * (tf.cast(span, tf.int64) + 5))  # vertices and neighbours: +-2
    images = tf.range(tf.shape(origins[0], out_type=tf.int64)[0])
    key = images[:, None] * steps.pop()
    for digit, step in zip(digits, steps, strict=True):
        key += tf.cast(digit, tf.int64) * step
    axis_steps = tf.stack([*steps, -sum(steps[1:], steps[0])])
    # From vertex k to vertex k + 1 is one step back along the axis whose rank is d - k.
    keys = [key]
    for k in range(d):
        axis = tf.add_n(
            [i * tf.cast(tf.equal(ranks[i], d - k), tf.float32) for i in range(1, d + 1)]
        )
        keys.append(keys[-1] - tf.gather(axis_steps, tf.cast(axis, tf.int64)))
    return tf.stack(keys, 2), axis_steps


def _find_neighbours(vertices: tf.Tensor, steps: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Return for each axis the indices [V + 1] of every vertex's next and previous neighbour.

    `vertices` [V] are distinct keys, and `steps` comes from `_vertex_keys`. Index V means that
    there is no neighbour.
    """
    count = tf.size(vertices, out_type=tf.int64)
    wanted = vertices + tf.concat([steps, -steps], 0)[:, None]
    # tf.unique numbers keys by first appearance, so putting the vertices first makes it a lookup.
    _, numbers = tf.unique(tf.concat([vertices, tf.reshape(wanted, [-1])], 0), tf.int64)
    found = tf.minimum(tf.reshape(numbers[tf.size(vertices) :], tf.shape(wanted)), count)
    axes = steps.shape[0]
    rows = tf.concat([found, tf.zeros([2 * axes, 1], tf.int64) + count], 1)
    return [(rows[axis], rows[axes + axis]) for axis in range(axes)]  # TFLite cannot unstack int64


def _blur(values: tf.Tensor, neighbours: list[tuple[tf.Tensor, tf.Tensor]]) -> tf.Tensor:
    """Convolve `values` [V, C] with [0.5, 1, 0.5] along each axis of `_find_neighbours`.

    `neighbours` has, for each axis, the indices [V + 1] of the next and the previous vertex. Index
    V stands for none.
    """
    values = tf.pad(values, [[0, 1], [0, 0]])
    for ahead, behind in neighbours:
        values += 0.5 * (tf.gather(values, ahead) + tf.gather(values, behind))
    return values[:-1]
