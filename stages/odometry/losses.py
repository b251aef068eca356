"""The loss on composed poses (`se3`) and the loss on single motions (`fc`), with their parts."""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Tensors
from graphkit.stages.odometry.composition import compose
from graphkit.stages.odometry.ekf import Belief
from graphkit.stages.odometry.options import LossOptions

_DAMPING = 1e-5 * np.eye(6, dtype=np.float32)
#: Turns the six parts of a motion into metres: an angle by how far it moves a point 10 m away.
_TO_METRES = np.array([1, 10], np.float32).repeat(3)


def window_losses(motion: Belief, labels: Tensors, options: LossOptions) -> dict[str, tf.Tensor]:
    """Return `se3_loss`, `fc_loss` and their parts by name, for estimated motions [T, B, 6].

    `labels` has `motions` [T, B, 6], `poses` [T, B, 7] and `start_pose` [B, 7]. A motion is x, y, z
    in metres, then yaw, pitch, roll in radians. A pose is x, y, z in metres, then qw, qx, qy, qz.

    The parts are `se3_xyz_loss`, `se3_quat_loss`, `fc_xyz_loss`, `fc_ypr_loss`, `x_loss`, `y_loss`
    and `z_loss`. All are scalars.
    """
    poses = compose(labels["start_pose"], motion.mean)
    return {
        **pose_losses(poses, labels["poses"], options.pose_angle_weight),
        "fc_loss": motion_loss(motion, labels["motions"], options.motion_angle_weight),
        **motion_errors(motion.mean, labels["motions"]),
    }


def pose_losses(poses: tf.Tensor, truth: tf.Tensor, angle_weight: float) -> dict[str, tf.Tensor]:
    """Return the scalars `se3_loss`, `se3_xyz_loss` and `se3_quat_loss` for poses [T, B, 7].

    A pose is x, y, z in metres, then qw, qx, qy, qz. `se3_xyz_loss` is the mean squared distance,
    and `se3_quat_loss` the mean of 1 - (q . q_true)^2, so the sign of a quaternion does not matter.
    `se3_loss` is the first plus `angle_weight` times the second.
    """
    distance = tf.reduce_mean(tf.reduce_sum(tf.square(poses[..., :3] - truth[..., :3]), axis=2))
    angle = tf.reduce_mean(1 - tf.square(tf.reduce_sum(poses[..., 3:] * truth[..., 3:], axis=2)))
    return {
        "se3_loss": distance + angle_weight * angle,
        "se3_xyz_loss": distance,
        "se3_quat_loss": angle,
    }


def motion_loss(motion: Belief, truth: tf.Tensor, angle_weight: float) -> tf.Tensor:
    """Return twice the mean Gaussian negative log-likelihood of the true motions [T, B, 6].

    The constant term is left out, so it may be negative. `angle_weight` multiplies the squared
    angle errors.

    A motion is x, y, z in metres, then yaw, pitch, roll in radians.
    """
    errors = (motion.mean - truth) * np.array([1, angle_weight**0.5], np.float32).repeat(3)
    # In float64, because the gradients of both solvers are matrix products, which a GPU rounds.
    factor = tf.cholesky(tf.cast(motion.covariance, tf.float64) + _DAMPING)
    whitened = tf.matrix_triangular_solve(factor, tf.cast(errors, tf.float64)[..., None])[..., 0]
    # The determinant itself, near 1e-30 for a good estimate, would lose its digits.
    log_variances = 2 * tf.log(tf.matrix_diag_part(factor))
    each = tf.reduce_sum(tf.square(whitened) + log_variances, axis=2)
    return tf.cast(tf.reduce_mean(each), tf.float32)


def measurement_loss(measured: Belief, truth: tf.Tensor) -> tf.Tensor:
    """Return the beta-NLL loss (Seitzer et al., 2022; beta = 0.5) of motions [T, B, 6], a scalar.

    Its value is twice the Gaussian negative log-likelihood of independent errors, less a constant.
    Each component's gradient is weighted by its standard deviation in metres. Unweighted, the
    network would favour what it already predicts best, such as a car's height, and neglect speed.

    A motion is x, y, z in metres, then yaw, pitch, roll in radians.
    """
    variances = tf.matrix_diag_part(measured.covariance)
    terms = tf.square(measured.mean - truth) / variances + tf.log(variances)
    weights = tf.stop_gradient(tf.sqrt(variances)) * _TO_METRES
    # The weighted value would fall as the deviations grow, so only the gradient is weighted.
    return tf.reduce_mean(
        tf.reduce_sum(tf.stop_gradient(terms * (1 - weights)) + terms * weights, axis=2)
    )


def motion_errors(motions: tf.Tensor, truth: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return errors of motions [T, B, 6] for logging, summed over time and averaged over B.

    `fc_xyz_loss` and `fc_ypr_loss` are squared errors. `x_loss`, `y_loss` and `z_loss` are the
    square roots of those along each axis.

    A motion is x, y, z in metres, then yaw, pitch, roll in radians.
    """
    sums = tf.reduce_mean(tf.reduce_sum(tf.square(motions - truth), axis=0), axis=0)
    x, y, z = tf.unstack(tf.sqrt(sums[:3]))
    return {
        "fc_xyz_loss": tf.reduce_sum(sums[:3]),
        "fc_ypr_loss": tf.reduce_sum(sums[3:]),
        "x_loss": x,
        "y_loss": y,
        "z_loss": z,
    }
