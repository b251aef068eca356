"""Pinhole cameras. Pixel (x, y) is (column, row), with centres on the integers.

Points are columns, [B, E, coordinate, P], for B examples, E views and P points. A rigid motion is
then one matrix product, and elementwise ops run along a long, contiguous axis.
"""

from typing import NamedTuple, Self

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.geometry.products import matmul

#: Nearer points are projected as if they were at this depth, and count as unseen.
MIN_DEPTH = 0.1


class Camera(NamedTuple):
    """One set of intrinsics per example; both parts are [B, 1, 2, 1]."""

    focal: tf.Tensor
    centre: tf.Tensor

    @classmethod
    def from_intrinsics(cls, intrinsics: tf.Tensor) -> Self:
        """Make a camera from `intrinsics` [B, 4]: fx, fy, cx, cy."""
        return cls(*tf.split(tf.reshape(intrinsics, [-1, 1, 4, 1]), 2, 2))

    def intrinsics(self) -> tf.Tensor:
        """Return fx, fy, cx, cy as [B, 4]."""
        return tf.reshape(tf.concat([self.focal, self.centre], 2), [-1, 4])


class Projection(NamedTuple):
    """Points as another camera sees them."""

    pixels: tf.Tensor  # [B, E, 2, P]
    normalised: tf.Tensor  # [B, E, 2, P]: (X / Z, Y / Z)
    inverse_depth: tf.Tensor  # [B, E, 1, P], at most 1 / MIN_DEPTH
    depth: tf.Tensor  # [B, E, 1, P]


def pixel_grid(height: int, width: int) -> np.ndarray:
    """Return x and y of every pixel, row by row, as float32 [2, height x width]."""
    return np.indices((height, width), np.float32)[::-1].reshape(2, -1)


def lift(camera: Camera, pixels: np.ndarray | tf.Tensor, depth: tf.Tensor) -> tf.Tensor:
    """Back-project `pixels` [2, P] at `depth` [B, E, 1, P] to homogeneous points [B, E, 4, P]."""
    sideways = depth * ((pixels - camera.centre) / camera.focal)
    return tf.concat([sideways, depth, tf.ones_like(depth)], 2)


def project(camera: Camera, poses: tf.Tensor, points: tf.Tensor) -> Projection:
    """Move points [B, E or 1, 4, P] by poses [B, E, 4, 4] and project them."""
    sideways, depth = tf.split(matmul(poses[:, :, :3], points), [2, 1], 2)
    inverse_depth = 1.0 / tf.maximum(depth, MIN_DEPTH)
    normalised = sideways * inverse_depth
    return Projection(normalised * camera.focal + camera.centre, normalised, inverse_depth, depth)


def in_front(depth: tf.Tensor, limit: float = MIN_DEPTH) -> tf.Tensor:
    """Return a float mask that is 1 where `depth` exceeds `limit`, and otherwise 0."""
    return tf.cast(depth > limit, depth.dtype)
