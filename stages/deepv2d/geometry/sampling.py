"""Sampling feature maps at fractional pixel positions."""

from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

_FINENESS = 3  # positions per pixel that `sample_nearest` rounds to


def sample(
    maps: tf.Tensor, pixels: tf.Tensor, mask: tf.Tensor | None = None, on_gpu: bool = False
) -> tf.Tensor:
    """Interpolate maps [..., H, W, C] bilinearly at (x, y) = pixels [..., 2, P]: [..., P, C].

    The result is zero unless all four neighbours exist, that is unless 0 <= x < W - 1 and
    0 <= y < H - 1, and is multiplied by `mask` [..., 1, P]. Shapes are static. There are
    gradients for `maps` and `pixels`.
    `on_gpu` computes the indices in int64, which keeps that work on a GPU.
    """
    *leading, _, _, channels = maps.shape
    corners, weights = _corners(maps.shape, pixels, mask, on_gpu)
    blended = _blend(tf.reshape(maps, [-1, channels]), corners, tf.reshape(weights, [4, -1, 1]))
    return tf.reshape(blended, [*leading, pixels.shape[-1], channels])


def sample_products(
    maps: tf.Tensor, pixels: tf.Tensor, vectors: tf.Tensor, on_gpu: bool = False
) -> tf.Tensor:
    """Return the dot products [R, 1, D] of `vectors` [R, 1, C] with bilinear samples of `maps`.

    `maps` is [..., H, W, C], and `pixels` [..., 2, P] are (x, y), with R x D points in all: each
    vector takes the next D. `on_gpu` makes the indices int64. Interpolating the products instead of
    the samples is C times less work.
    """
    count, _, channels = vectors.shape
    corners, weights = _corners(maps.shape, pixels, None, on_gpu)
    rows = tf.reshape(maps, [-1, channels])
    reads = [tf.gather(rows, tf.reshape(corner, [count, -1])) for corner in corners]
    products = tf.stack([tf.matmul(vectors, read, transpose_b=True) for read in reads])
    blended = tf.reduce_sum(tf.reshape(products, [4, -1]) * tf.reshape(weights, [4, -1]), 0)
    return tf.reshape(blended, [count, 1, -1])


def _corners(
    shape: tf.TensorShape, pixels: tf.Tensor, mask: tf.Tensor | None, on_gpu: bool
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Return each point's four neighbours and their bilinear weights [4, n, P].

    The neighbours are four index tensors [n x P] into maps of `shape`, flattened to rows of C
    channels. Weights are multiplied by `mask`, and are zero for points outside the maps. `pixels`
    [..., 2, P] are (x, y) in n maps. `on_gpu` makes the indices int64, rather than int32.
    """
    *leading, height, width, _ = shape
    count, points = int(np.prod(leading)), pixels.shape[-1]
    x, y = tf.unstack(tf.reshape(pixels, [count, 2, points]), axis=1)
    left, top = tf.floor(tf.stop_gradient(x)), tf.floor(tf.stop_gradient(y))
    # A GPU does int32 arithmetic on the host, and unstacks integers of any kind there.
    dtype = np.int64 if on_gpu else np.int32
    column, row = _index(left, width - 2, dtype), _index(top, height - 2, dtype)
    inside = tf.equal(tf.cast(column, x.dtype), left) & tf.equal(tf.cast(row, x.dtype), top)
    kept = tf.cast(inside, x.dtype)
    if mask is not None:
        kept *= tf.reshape(mask, [count, points])

    across, lower = x - left, (y - top) * kept
    upper = kept - lower
    upper_right, lower_right = upper * across, lower * across
    weights = tf.stack([upper - upper_right, upper_right, lower - lower_right, lower_right])
    starts = np.add.outer([0, 1, width, width + 1], np.arange(count) * height * width)
    cells = row * width + column
    corners = [tf.reshape(cells + start[:, None].astype(dtype), [-1]) for start in starts]
    return corners, weights


def _index(position: tf.Tensor, last: int, dtype: type) -> tf.Tensor:
    """Cast `position` to integers in 0..`last`. Clipping follows the cast, so NaN is safe too."""
    # Counted from 1, or TFLite would turn a clip to 0..6 into a Relu6, which takes no integers.
    return tf.maximum(tf.minimum(tf.cast(position + 1.0, dtype), last + 1), 1) - 1


def _blend(rows: tf.Tensor, corners: list[tf.Tensor], weights: tf.Tensor) -> tf.Tensor:
    """Return the sum over k of rows[corners[k]] x weights[k], as [P, C].

    `rows` is [R, C], `corners` four tensors [P], and `weights` [4, P, 1]. The gradient gathers
    again, because keeping the gathered rows would take four times a cost volume's memory.
    """

    @tf.custom_gradient
    def blend(rows: tf.Tensor, weights: tf.Tensor) -> Any:
        pairs = list(zip(corners, tf.unstack(weights), strict=True))

        def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            d_rows: list[tf.Tensor] = []
            d_weights: list[tf.Tensor] = []
            for corner, weight in pairs:
                with tf.control_dependencies([dy, *d_rows[-1:], *d_weights[-1:]]):  # one at a time
                    d_rows.append(tf.unsorted_segment_sum(dy * weight, corner, rows.shape[0]))
                    d_weights.append(tf.reduce_sum(dy * tf.gather(rows, corner), 1, keepdims=True))
            return tf.add_n(d_rows), tf.stack(d_weights)

        return tf.add_n([tf.gather(rows, corner) * weight for corner, weight in pairs]), gradient

    return blend(rows, weights)


def sample_in_place(maps: tf.Tensor) -> tf.Tensor:
    """Return what `sample` reads at each pixel itself: `maps` with a zero last row and column.

    `maps` is [..., H, W, C], and so is the result.
    """
    return maps * np.pad(np.ones(np.subtract(maps.shape[-3:-1], 1), np.float32), (0, 1))[..., None]


def sample_nearest(maps: tf.Tensor, pixels: tf.Tensor, on_gpu: bool = False) -> tf.Tensor:
    """Approximate `sample` by rounding `pixels` to a third of a pixel. Only `maps` has a gradient.

    Positions must lie inside the maps. Enlarging the maps first leaves one lookup per point in
    place of four. `maps` is [..., H, W, C], `pixels` [..., 2, P] are (x, y), and the result is
    [..., P, C]. `on_gpu` computes the indices in int64, which keeps that work on a GPU.
    """
    *leading, height, width, channels = maps.shape
    count, points = int(np.prod(leading)), pixels.shape[-1]
    rows, columns = (_FINENESS * (side - 1) + 1 for side in (height, width))
    flat = tf.reshape(maps, [count, height, width, channels])
    fine = tf.image.resize_bilinear(flat, [rows, columns], align_corners=True)
    x, y = tf.unstack(tf.reshape(_FINENESS * pixels + 0.5, [count, 2, points]), axis=1)
    dtype = np.int64 if on_gpu else np.int32
    starts = np.arange(count, dtype=dtype)[:, None] * rows * columns
    cells = _index(y, rows - 1, dtype) * columns + _index(x, columns - 1, dtype) + starts
    read = tf.gather(tf.reshape(fine, [-1, channels]), tf.reshape(cells, [-1]))
    return tf.reshape(read, [*leading, points, channels])
