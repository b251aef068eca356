"""Warping images [B, H, W, C] by flows. Points and flows are (row, column), in pixels."""

from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

_SMALLEST_SQUARE = 1e-10  # of a distance, which keeps logarithms and roots differentiable


def bilinear(images: tf.Tensor, corners: tf.Tensor, fractions: tf.Tensor) -> tf.Tensor:
    """Return [B, N, C] values, each from the four pixels whose top left is in `corners` [B, N, 2].

    `fractions` [B, N, 2] say how far down and right of it to sample, from 0 to 1.
    """
    batch, height, width, channels = tf.unstack(tf.shape(images, out_type=tf.int64), 4)
    pixels, corners = tf.reshape(images, [-1, channels]), tf.cast(corners, tf.int64)
    top_left = (tf.range(batch)[:, None] * height + corners[..., 0]) * width + corners[..., 1]
    down, right = tf.split(fractions, 2, 2)

    def along_row(index: tf.Tensor) -> tf.Tensor:
        left = tf.gather(pixels, index)
        return left + right * (tf.gather(pixels, index + 1) - left)

    top = along_row(top_left)
    return top + down * (along_row(top_left + width) - top)


def _grid(image: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Return each pixel's position, as [1, H * W, 2]."""
    shape = tf.shape(image)
    axes = tf.meshgrid(tf.range(shape[1]), tf.range(shape[2]), indexing="ij")
    return tf.cast(tf.reshape(tf.stack(axes, 2), [1, -1, 2]), dtype)


def dense_image_warp(image: Any, flow: Any, name: str = "dense_image_warp") -> tf.Tensor:
    """Read `image` at each pixel minus its `flow` [B, H, W, 2]. The edges repeat outwards."""
    with tf.name_scope(name):
        image, flow = tf.convert_to_tensor(image), tf.convert_to_tensor(flow)
        shape = tf.shape(image)
        grid = tf.reshape(_grid(image, flow.dtype), [1, shape[1], shape[2], 2])
        points = tf.reshape(grid - flow, [shape[0], -1, 2])
        message = "dense_image_warp needs an image of at least 2 x 2 pixels."
        with tf.control_dependencies([tf.assert_greater(shape[1:3], 1, message=message)]):
            last = shape[1:3] - 2
            inside = tf.clip_by_value(tf.floor(points), 0, tf.cast(last, flow.dtype))
        corners = tf.clip_by_value(tf.cast(inside, tf.int32), 0, last)  # NaN gets past the first
        fractions = tf.cast(points - tf.cast(corners, flow.dtype), image.dtype)
        # A tie's gradient goes to the first argument, so a whole-pixel flow gets none, as in 1.15.
        fractions = tf.minimum(tf.maximum(tf.zeros_like(fractions), fractions), 1)
        warped = tf.reshape(bilinear(image, corners, fractions), shape)
        warped.set_shape(image.shape)
        return warped


def _radial_basis(points: tf.Tensor, centres: tf.Tensor, order: int) -> tf.Tensor:
    """Return r^order, times log r if `order` is even, for the distances r [B, points, centres]."""
    squares = tf.reduce_sum(tf.squared_difference(points[:, :, None], centres[:, None]), 3)
    squares = tf.maximum(squares, _SMALLEST_SQUARE)
    powers = squares ** (order / 2)
    return powers if order % 2 else powers * tf.log(squares) / 2


def _with_ones(points: tf.Tensor) -> tf.Tensor:
    return tf.pad(points, [[0, 0], [0, 0], [0, 1]], constant_values=1)


def interpolate_spline(
    train_points: Any,
    train_values: Any,
    query_points: Any,
    order: int,
    regularization_weight: float = 0.0,
    name: str = "interpolate_spline",
) -> tf.Tensor:
    """Fit a polyharmonic spline, and return its values [B, M, K] at `query_points` [B, M, D].

    It takes `train_points` [B, N, D] to `train_values` [B, N, K], exactly unless it is regularised.
    """
    with tf.name_scope(name):
        known, values, queries = map(
            tf.convert_to_tensor, (train_points, train_values, query_points)
        )
        basis, affine = _radial_basis(known, known, order), _with_ones(known)
        if regularization_weight > 0:
            basis += regularization_weight * tf.eye(tf.shape(known)[1], dtype=known.dtype)
        # The last rows make the radial weights orthogonal to every affine function.
        extra = tf.shape(affine)[2]
        constraints = tf.pad(tf.matrix_transpose(affine), [[0, 0], [0, 0], [0, extra]])
        system = tf.concat([tf.concat([basis, affine], 2), constraints], 1)
        weights = tf.matrix_solve(system, tf.pad(values, [[0, 0], [0, extra], [0, 0]]))
        features = tf.concat([_radial_basis(queries, known, order), _with_ones(queries)], 2)
        result = tf.matmul(features, weights)
        result.set_shape(queries.shape[:2].concatenate(values.shape[2:]))
        return result


def sparse_image_warp(
    image: Any,
    source_control_point_locations: Any,
    dest_control_point_locations: Any,
    interpolation_order: int = 2,
    regularization_weight: float = 0.0,
    num_boundary_points: int = 0,
    name: str = "sparse_image_warp",
) -> tuple[tf.Tensor, tf.Tensor]:
    """Move control points [B, N, 2] to their destinations, and the rest of the image smoothly.

    Return the warped image and its flow [B, H, W, 2]. Each edge is held still at
    `num_boundary_points` points, counting one of its two corners.
    """
    with tf.name_scope(name):
        image = tf.convert_to_tensor(image)
        points = tf.convert_to_tensor(dest_control_point_locations)
        moves, shape = points - source_control_point_locations, tf.shape(image)
        if num_boundary_points > 0:
            steps = np.linspace(0, 1, num_boundary_points + 1)
            border = [(y, x) for y in steps for x in steps if {y, x} & {0, 1}]
            pins = tf.constant([border], points.dtype) * tf.cast(shape[1:3] - 1, points.dtype)
            pins = tf.tile(pins, [shape[0], 1, 1])
            points, moves = tf.concat([points, pins], 1), tf.concat([moves, tf.zeros_like(pins)], 1)
        pixels = tf.tile(_grid(image, points.dtype), [shape[0], 1, 1])
        flow = interpolate_spline(points, moves, pixels, interpolation_order, regularization_weight)
        flow = tf.reshape(flow, [shape[0], shape[1], shape[2], 2])
        flow.set_shape(image.shape[:3].concatenate([2]))
        return dense_image_warp(image, flow), flow
