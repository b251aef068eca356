"""Chaining motions into poses, with gradients. Conventions are those of `poses`."""

from itertools import accumulate

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.geometry.products import matmul

# q (x) r = q @ M(r) for row vectors (w, x, y, z). These say which entry of r stands where in M.
_ENTRY = np.array([[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]])
_SIGN = np.array([[1, 1, 1, 1], [-1, 1, -1, 1], [-1, 1, 1, -1], [-1, -1, 1, 1]])
_PRODUCT = np.array([_SIGN * (k == _ENTRY) for k in range(4)], np.float32)


def compose(start: tf.Tensor, motions: tf.Tensor) -> tf.Tensor:
    """Return the poses [T, B, 7] after each of `motions` [T, B, 6], starting at `start` [B, 7].

    A motion is x, y, z in metres, then yaw, pitch, roll in radians, seen from the previous pose. A
    pose is x, y, z in metres, then qw, qx, qy, qz, body to world.
    """
    position, first = tf.split(start, [3, 4], axis=1)
    translations, angles = tf.split(motions, 2, axis=2)
    turns = tf.unstack(_turn_matrices(angles))
    products = tf.stack(list(accumulate(turns, matmul, initial=first[:, None])))
    quaternions = tf.nn.l2_normalize(tf.squeeze(products, 2), axis=2)
    positions = position + tf.cumsum(_rotate(quaternions[:-1], translations))
    return tf.concat([positions, quaternions[1:]], axis=2)


def _turn_matrices(angles: tf.Tensor) -> tf.Tensor:
    """Convert yaw, pitch and roll [T, B, 3] to matrices M [T, B, 4, 4].

    The angles are in radians. For a quaternion q as a row vector (w, x, y, z), q @ M is q followed
    by that rotation.
    """
    half = angles[..., None, None] / 2
    about_zyx = tf.cos(half) * _PRODUCT[0] + tf.sin(half) * _PRODUCT[:0:-1]
    yaw, pitch, roll = tf.unstack(about_zyx, axis=2)
    return matmul(matmul(yaw, pitch), roll)


def _rotate(quaternions: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
    """Rotate vectors [..., 3] by unit quaternions [..., 4], ordered w, x, y, z."""
    real, imaginary = tf.split(quaternions, [1, 3], axis=-1)
    twice = 2 * tf.cross(imaginary, vectors)
    return vectors + real * twice + tf.cross(imaginary, twice)
