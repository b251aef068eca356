"""Small linear systems in ops that every runtime has. ONNX and TFLite lack Cholesky."""

import numpy as np
import tensorflow.compat.v1 as tf

__all__ = ["eliminate"]


def eliminate(matrix: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """Return x [..., n, m] such that `matrix` [..., n, n] times x is `right` [..., n, m].

    This is Gauss-Jordan elimination without pivoting, so `matrix` should be positive definite.
    """
    size = matrix.shape[-1]
    system = tf.reshape(tf.concat([matrix, right], -1), [-1, size, size + right.shape[-1]])
    for k, unit in enumerate(np.eye(size, dtype=np.float32)[..., None]):
        row = system[:, k : k + 1] / system[:, k : k + 1, k : k + 1]
        system = (system - system[:, :, k : k + 1] * row) * (1 - unit) + unit * row
    return tf.reshape(system[:, :, size:], right.shape)
