"""Reading feature maps between their pixels."""

import numpy as np
import tensorflow.compat.v1 as tf


def sample(maps: tf.Tensor, pixels: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """Interpolate maps [..., H, W, C] bilinearly at (x, y) = pixels [..., 2, P]: [..., P, C].

    The result is zero unless all four neighbours exist, that is unless 0 <= x < W - 1 and
    0 <= y < H - 1, and is multiplied by `mask` [..., 1, P]. Shapes are static. There are
    gradients for `maps` and `pixels`.
    """
    *leading, height, width, channels = maps.shape
    count, points = int(np.prod(leading)), pixels.shape[-1]
    x, y = tf.unstack(tf.reshape(pixels, [count, 2, points]), axis=1)
    left, top = tf.floor(tf.stop_gradient(x)), tf.floor(tf.stop_gradient(y))
    # Clipped after the cast, because NaN would pass through a clip and index out of range.
    column = tf.maximum(tf.minimum(tf.cast(left, tf.int32), width - 2), 0)
    row = tf.maximum(tf.minimum(tf.cast(top, tf.int32), height - 2), 0)
    inside = tf.equal(tf.cast(column, x.dtype), left) & tf.equal(tf.cast(row, x.dtype), top)
    kept = tf.cast(inside, x.dtype)
    if mask is not None:
        kept *= tf.reshape(mask, [count, points])

    across, lower = x - left, (y - top) * kept
    upper = kept - lower
    upper_right, lower_right = upper * across, lower * across
    weights = tf.stack([upper - upper_right, upper_right, lower - lower_right, lower_right])
    starts = np.add.outer([0, 1, width, width + 1], np.arange(count) * height * width)
    indices = tf.reshape(row * width + column + starts[..., None].astype(np.int32), [4, -1])
    corners = tf.gather(tf.reshape(maps, [-1, channels]), indices)
    blended = tf.reduce_sum(corners * tf.reshape(weights, [4, -1, 1]), 0)
    return tf.reshape(blended, [*leading, points, channels])


def sample_in_place(maps: tf.Tensor) -> tf.Tensor:
    """What `sample` reads at each pixel's own position: the last row and column become zero."""
    return maps * np.pad(np.ones(np.subtract(maps.shape[-3:-1], 1), np.float32), (0, 1))[..., None]
