"""Resizing by TensorFlow 1's rule: output pixel i reads position i x (old size / new size)."""

import tensorflow.compat.v1 as tf

Size = tuple[int | tf.Tensor, int | tf.Tensor]


def size_of(x: tf.Tensor) -> Size:
    """Return the height and width of x [B, H, W, ...]: ints where static, or else tensors."""
    height, width = x.shape[1:3]
    return height or tf.shape(x)[1], width or tf.shape(x)[2]


def scaled(size: Size, scale: float) -> Size:
    """Return (height, width) times `scale`, rounded down but at least 1."""

    def side(length: int | tf.Tensor) -> int | tf.Tensor:
        if isinstance(length, int):
            return max(int(length * scale), 1)
        return tf.maximum(tf.cast(tf.cast(length, tf.float32) * scale, tf.int32), 1)

    return side(size[0]), side(size[1])


def resize(x: tf.Tensor, size: Size) -> tf.Tensor:
    """Resize x [B, H, W, C] bilinearly to `size`, which is (height, width)."""
    return x if _has_size(x, size) else tf.image.resize_bilinear(x, size)


def resize_indices(indices: tf.Tensor, size: Size) -> tf.Tensor:
    """Resize integers [B, H, W] to `size`, which is (height, width), by nearest neighbour.

    They must be below 2^24, because a GPU has this op for floats only.
    """
    if _has_size(indices, size):
        return indices
    resized = tf.image.resize_nearest_neighbor(tf.cast(indices, tf.float32)[..., None], size)
    return tf.cast(tf.squeeze(resized, 3), indices.dtype)


def _has_size(x: tf.Tensor, size: Size) -> bool:
    """Return whether x [B, H, W, ...] is statically known to have this height and width."""
    return all(isinstance(n, int) for n in size) and tuple(x.shape[1:3]) == tuple(size)
