"""Projective transforms of images.

A transform is the first eight values of a 3 x 3 matrix whose last is 1. It takes an output pixel
(x, y) to the input pixel that is read there. Images are [B, H, W, C], [H, W, C] or [H, W], and
pixels from outside are zero. As in 1.15, an image's gradient is the output's gradient transformed
back, which is exact only for whole-pixel moves, and a transform gets no gradient.
"""

from typing import Any

import tensorflow.compat.v1 as tf

#: By an image's rank, the axes that it lacks of [B, H, W, C].
_MISSING_AXES = {2: [0, 3], 3: [0], 4: []}


def _as_batch(images: tf.Tensor) -> tf.Tensor:
    if images.shape.rank not in _MISSING_AXES:
        raise TypeError(f"Images need a known rank of 2 to 4, not shape {images.shape}: set_shape.")
    for axis in _MISSING_AXES[images.shape.rank]:
        images = tf.expand_dims(images, axis)
    return images


def _rows(values: Any, size: int) -> tf.Tensor:
    """Return `values`, which is [size] or [N, size], as float32 [N, size]."""
    values = tf.convert_to_tensor(values, tf.float32)
    values.shape.with_rank_at_most(2)[-1:].assert_is_compatible_with([size])
    return tf.reshape(values, [-1, size])


def transform(
    images: Any,
    transforms: Any,
    interpolation: str = "NEAREST",
    output_shape: Any = None,
    name: str | None = None,
) -> tf.Tensor:
    """Apply `transforms`, [8] or [B, 8]. `output_shape` is (H, W), by default the images'."""
    with tf.name_scope(name, "transform"):
        images = tf.convert_to_tensor(images)
        batch = _as_batch(images)
        result = tf.raw_ops.ImageProjectiveTransformV2(
            images=batch,
            transforms=_rows(transforms, 8),
            output_shape=tf.shape(batch)[1:3] if output_shape is None else output_shape,
            interpolation=interpolation.upper(),
        )
        if output_shape is None:
            result.set_shape(batch.shape)
        added = _MISSING_AXES[images.shape.rank]
        return tf.squeeze(result, added) if added else result


def rotate(
    images: Any, angles: Any, interpolation: str = "NEAREST", name: str | None = None
) -> tf.Tensor:
    """Turn images anticlockwise about their centres by `angles`, [] or [B], in radians."""
    with tf.name_scope(name, "rotate"):
        images = tf.convert_to_tensor(images)
        size = tf.cast(tf.shape(_as_batch(images)), tf.float32)
        turns = angles_to_projective_transforms(angles, size[1], size[2])
        return transform(images, turns, interpolation)


def translate(
    images: Any, translations: Any, interpolation: str = "NEAREST", name: str | None = None
) -> tf.Tensor:
    """Move images by `translations`, [2] or [B, 2], in pixels to the right and down."""
    with tf.name_scope(name, "translate"):
        return transform(images, translations_to_projective_transforms(translations), interpolation)


def angles_to_projective_transforms(
    angles: Any, image_height: Any, image_width: Any, name: str | None = None
) -> tf.Tensor:
    """Return the transforms [N, 8] that `rotate` applies."""
    with tf.name_scope(name, "angles_to_projective_transforms"):
        angles = tf.convert_to_tensor(angles, tf.float32)
        angles.shape.with_rank_at_most(1)
        angles = tf.reshape(angles, [-1])
        cos, sin, zero = tf.cos(angles), tf.sin(angles), tf.zeros_like(angles)
        x, y = (image_width - 1) / 2, (image_height - 1) / 2  # the centre, which stays in place
        shift_x, shift_y = x - (cos * x - sin * y), y - (sin * x + cos * y)
        return tf.stack([cos, -sin, shift_x, sin, cos, shift_y, zero, zero], 1)


def translations_to_projective_transforms(translations: Any, name: str | None = None) -> tf.Tensor:
    """Return the transforms [N, 8] that `translate` applies."""
    with tf.name_scope(name, "translations_to_projective_transforms"):
        right, down = tf.unstack(_rows(translations, 2), axis=1)
        one, zero = tf.ones_like(right), tf.zeros_like(right)
        return tf.stack([one, zero, -right, zero, one, -down, zero, zero], 1)


def flat_transforms_to_matrices(transforms: Any) -> tf.Tensor:
    """Return transforms, [8] or [N, 8], as matrices [N, 3, 3]."""
    padded = tf.pad(_rows(transforms, 8), [[0, 0], [0, 1]], constant_values=1)
    return tf.reshape(padded, [-1, 3, 3])


def matrices_to_flat_transforms(transform_matrices: Any) -> tf.Tensor:
    """Return matrices, [3, 3] or [N, 3, 3], as transforms [N, 8]."""
    values, last = tf.split(tf.reshape(transform_matrices, [-1, 9]), [8, 1], 1)
    return values / last


def compose_transforms(first: Any, *others: Any) -> tf.Tensor:
    """Return the transforms [N, 8] that do to an image what the given ones do in turn."""
    product = flat_transforms_to_matrices(first)
    for other in others:
        product @= flat_transforms_to_matrices(other)
    return matrices_to_flat_transforms(product)
