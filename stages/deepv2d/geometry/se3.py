"""Rigid motions as [..., 4, 4] tensors of static shape. A twist is (v, ω): translation first."""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.geometry import CROSS
from graphkit.geometry.products import matmul

#: [6, 4, 4]: the motion that each entry of a twist generates.
_GENERATORS = np.zeros((6, 4, 4), np.float32)
_GENERATORS[:3, :3, 3] = np.eye(3)
_GENERATORS[3:, :3, :3] = CROSS
_IDENTITY = np.eye(4, dtype=np.float32)
#: Below this angle the coefficients of `exp` are constant to float32's precision.
_SMALL_ANGLE = 1e-3


def identity(*shape: int) -> tf.Tensor:
    """Return identity poses [*shape, 4, 4]."""
    return tf.constant(np.tile(_IDENTITY, (*shape, 1, 1)))


def exp(twist: tf.Tensor) -> tf.Tensor:
    """Map twists [..., 6] to poses [..., 4, 4] by the exponential map.

    A twist is a translation part and then a rotation vector in radians. The gradient is that at a
    twist of zero, which suits small steps.
    """
    first = _combine(twist, _GENERATORS)
    second = matmul(first, first)
    squared_angle = tf.reduce_sum(tf.square(twist[..., 3:, None]), -2, keepdims=True)
    squared_angle = tf.maximum(squared_angle, _SMALL_ANGLE**2)
    angle = tf.sqrt(squared_angle)
    one_minus_cosine = 2.0 * tf.square(tf.sin(0.5 * angle))  # this form does not cancel
    higher = one_minus_cosine * second + (1.0 - tf.sin(angle) / angle) * matmul(second, first)
    return first + tf.stop_gradient(higher / squared_angle + _IDENTITY)


def inverse(pose: tf.Tensor) -> tf.Tensor:
    rotation = tf.linalg.matrix_transpose(pose[..., :3, :3])
    return from_parts(rotation, -matmul(rotation, pose[..., :3, 3:]))


def scaled(pose: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Return `pose` [..., 4, 4] with its translation multiplied by `factor` [...]."""
    is_length = _GENERATORS[:3].sum(0)
    return pose * (is_length * factor[..., None, None] + (1 - is_length))


def adjoint(pose: tf.Tensor) -> tf.Tensor:
    """Return the matrices [..., 6, 6] for which pose · exp(ξ) = exp(adjoint · ξ) · pose.

    `pose` is [..., 4, 4], and a twist ξ has its translation part first.
    """
    rotation = pose[..., :3, :3]
    top = tf.concat([rotation, matmul(_combine(pose[..., :3, 3], CROSS), rotation)], -1)
    return tf.concat([top, tf.concat([tf.zeros_like(rotation), rotation], -1)], -2)


def from_parts(rotation: tf.Tensor, translation: tf.Tensor) -> tf.Tensor:
    """Join `rotation` [..., 3, 3] and `translation` [..., 3, 1] into poses [..., 4, 4]."""
    last_row = np.tile(_IDENTITY[3], (*rotation.shape[:-2], 1, 1))
    return tf.concat([tf.concat([rotation, translation], -1), last_row], -2)


def from_euler(vector: tf.Tensor) -> tf.Tensor:
    """Turn vectors [..., 6] of tx, ty, tz, rx, ry, rz into poses with R = Rx · Ry · Rz.

    Angles are in radians, and are clipped to ±π.
    """
    translation, angles = tf.split(tf.reshape(vector, [-1, 6]), 2, -1)
    angles = tf.reshape(tf.clip_by_value(angles, -np.pi, np.pi), [-1, 3, 1, 1])
    turns = _IDENTITY[:3, :3] + tf.sin(angles) * CROSS + (1.0 - tf.cos(angles)) * (CROSS @ CROSS)
    about_x, about_y, about_z = tf.unstack(turns, axis=1)
    pose = from_parts(matmul(matmul(about_x, about_y), about_z), translation[..., None])
    return tf.reshape(pose, [*vector.shape[:-1], 4, 4])


def _combine(coefficients: tf.Tensor, basis: np.ndarray) -> tf.Tensor:
    """Return Σ coefficients[..., k] · basis[k], computed as one matrix product."""
    flat = matmul(tf.reshape(coefficients, [-1, len(basis)]), basis.reshape(len(basis), -1))
    return tf.reshape(flat, [*coefficients.shape[:-1], *basis.shape[1:]])
