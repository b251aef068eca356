"""An extended Kalman filter that fuses an IMU with measured motions, differentiable throughout.

The state's 17 numbers are, in this order:

    translation (3)  of the last step, in the frame that the step started from
    velocity (3)     in the body frame
    tilt (2)         pitch and roll against gravity
    accel bias (3)
    turn (3)         yaw, pitch and roll of the last step
    gyro bias (3)    about z, y, x: the order of `turn`, which all gyro quantities here share

Inside this module vectors are columns, [B, n, 1]. The filter is unrolled over the window, so it
favours a few matrix products with constants over many scalar ops. It runs in float64, because a
GPU's float32 products round enough to give the covariance a negative eigenvalue.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.geometry import CROSS
from graphkit.geometry.elimination import eliminate
from graphkit.geometry.products import matmul
from graphkit.stages.odometry.poses import GRAVITY

STATE_SIZE = 17
NOISE_SCOPE = "imu_noise_params"
VELOCITY = slice(3, 6)

_SIZES = (3, 3, 2, 3, 3, 3)
#: The prior covariance at a cold start, where the state's mean is zero. With a larger variance,
#: the gyro bias would absorb the measurements' own errors and pass them on as drift.
COLD_COVARIANCE = np.diag(np.array([0.01, 100, 0.01, 0.01, 0.01, 1e-6], np.float32).repeat(_SIZES))

_NOISE_NAMES = ("gyro_sqrt", "acc_sqrt", "gyro_bias_sqrt", "acc_bias_sqrt")
_MIN_NOISE = 1e-8
_IDENTITY = np.eye(STATE_SIZE, dtype=np.float32)
_MEASURED = _IDENTITY[[0, 1, 2, 11, 12, 13]]  # the measurement matrix H
_BIASES = _IDENTITY[:, [14, 15, 16, 8, 9, 10]]


class Belief(NamedTuple):
    """A Gaussian estimate: a mean [..., n] and its covariance [..., n, n]."""

    mean: tf.Tensor
    covariance: tf.Tensor


def noise_variances(starting_deviations: Sequence[float]) -> tf.Tensor:
    """Create the IMU's trainable noise variables, and return their variances per step [12].

    `starting_deviations` has four standard deviations, each used for three axes: of the gyro, the
    accelerometer, and the random walks of their biases. The result has the same order.
    """
    with tf.variable_scope(NOISE_SCOPE):
        deviations = [
            tf.get_variable(name, [3], initializer=tf.constant_initializer(value))
            for name, value in zip(_NOISE_NAMES, starting_deviations, strict=True)
        ]
    return tf.square(tf.concat(deviations, 0)) + _MIN_NOISE


def run_filter(
    start: Belief,
    measured: Belief,
    imu: tf.Tensor,
    dt: tf.Tensor,
    noise: tf.Tensor,
    portable: bool = False,
) -> Belief:
    """Run the filter over T steps, and return the state after each, [T, B, 17] float32.

    `start` is the state [B, 17] before the first step, and `measured` the motions [T, B, 6]. `imu`
    [T, B, 6] has the rates about x, y, z and the accelerations with gravity. `dt` [T, B] is in
    seconds, and `noise` [12] comes from `noise_variances`. With `portable`, the filter keeps to
    float32 and to ops that ONNX and TFLite have.

    A motion is x, y, z in metres, then yaw, pitch, roll in radians. Rates are in rad/s, and
    accelerations in m/s^2. The state is the last step's translation (3), the velocity (3), pitch
    and roll (2), the accelerometer's bias (3), the last step's turn (3) and the gyro's bias (3).
    """
    dtype = tf.float32 if portable else tf.float64
    start, measured, imu, dt, noise = tf.nest.map_structure(
        lambda x: tf.cast(x, dtype), (start, measured, imu, dt, noise)
    )
    rates = tf.reverse(imu[..., :3], [2])
    columns = [rates[..., None], imu[..., 3:, None], dt[..., None, None], measured.mean[..., None]]
    state, covariance = start.mean[..., None], start.covariance
    states, covariances = [], []
    for rate, acceleration, seconds, motion, motion_covariance in zip(
        *(tf.unstack(tensor) for tensor in [*columns, measured.covariance]), strict=True
    ):
        state, by_state, by_noise = predict(state, rate, acceleration, seconds)
        covariance = _sandwich(by_state, covariance)
        covariance += tf.matmul(by_noise * noise, by_noise, transpose_b=True)
        state, covariance = _update(state, covariance, motion, motion_covariance, portable)
        states.append(state)
        covariances.append(covariance)
    means = tf.squeeze(tf.stack(states), -1)
    return Belief(tf.cast(means, tf.float32), tf.cast(tf.stack(covariances), tf.float32))


def motion_of(states: Belief) -> Belief:
    """Extract the last step's motion [..., 6] and its covariance from filter states [..., 17].

    The motion is x, y, z in metres, then yaw, pitch, roll in radians. Its covariance is
    [..., 6, 6].
    """
    covariance = matmul(matmul(_MEASURED, states.covariance), _MEASURED.T)
    return Belief(matmul(states.mean, _MEASURED.T), covariance)


def predict(
    state: tf.Tensor, rate: tf.Tensor, acceleration: tf.Tensor, dt: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Apply the filter's prediction step to `state` [B, 17, 1], with one IMU sample.

    `rate` (rad/s about z, y, x) and `acceleration` (m/s^2 along x, y, z, with gravity) are
    [B, 3, 1], and `dt` is [B, 1, 1] seconds. Returns the next state, and its Jacobians with respect
    to the state [B, 17, 17] and to the noise [B, 17, 12]. The noise is that of the gyro, the
    accelerometer, and then their biases.
    """
    _, velocity, tilt, accel_bias, _, gyro_bias = tf.split(state, _SIZES, axis=1)
    turn = dt * (rate - gyro_bias)
    into_next, turn_axes = _inverse_rotation(turn)
    up, up_by_tilt, tilt_by_turn, tilt_by_tilt = _tilt_terms(tilt, turn)
    net = acceleration - accel_bias - GRAVITY * up
    half_dt2 = 0.5 * dt * dt
    translation = dt * velocity + half_dt2 * net
    next_velocity = into_next @ (velocity + dt * net)
    next_tilt = tilt + tilt_by_turn @ turn
    predicted = tf.concat([translation, next_velocity, next_tilt, accel_bias, turn, gyro_bias], 1)

    one = tf.constant(np.broadcast_to(np.eye(3), into_next.shape), state.dtype)
    net_by_tilt = -GRAVITY * up_by_tilt
    velocity_by_net = dt * into_next
    turn_by_bias = -dt
    by_state = _block_matrix(
        {
            (0, 1): dt * one,
            (0, 2): half_dt2 * net_by_tilt,
            (0, 3): -half_dt2 * one,
            (1, 1): into_next,
            (1, 2): velocity_by_net @ net_by_tilt,
            (1, 3): -velocity_by_net,
            (1, 5): turn_by_bias * (_cross_matrix(next_velocity) @ turn_axes),
            (2, 2): tilt_by_tilt,
            (2, 5): turn_by_bias * tilt_by_turn,
            (3, 3): one,
            (4, 5): turn_by_bias * one,
            (5, 5): one,
        }
    )
    # A sample's noise affects this step as its bias does, but leaves the bias unchanged.
    # A bias's random walk changes only the bias.
    nothing = np.zeros_like(_BIASES)
    by_noise = by_state @ np.hstack([_BIASES, nothing]) + np.hstack([-_BIASES, _BIASES])
    return predicted, by_state, by_noise


def _update(
    state: tf.Tensor,
    covariance: tf.Tensor,
    motion: tf.Tensor,
    motion_covariance: tf.Tensor,
    portable: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Apply the Kalman update for a measured `motion` [B, 6, 1] with covariance [B, 6, 6].

    The motion is x, y, z in metres, then yaw, pitch, roll in radians. `state` is [B, 17, 1] and
    `covariance` [B, 17, 17]. Returns the new ones, in that order. `portable` avoids the Cholesky
    ops.
    """
    select = tf.constant(_MEASURED, state.dtype)
    rows = select @ covariance
    innovation_covariance = tf.matmul(rows, select, transpose_b=True) + motion_covariance
    if portable:
        solution = eliminate(innovation_covariance, rows)
    else:
        solution = tf.cholesky_solve(tf.cholesky(innovation_covariance), rows)
    gain = tf.transpose(solution, [0, 2, 1])
    state += gain @ (motion - select @ state)
    # Joseph's form stays positive definite in float32, where the shorter (I - KH) P does not.
    covariance = _sandwich(_IDENTITY - gain @ select, covariance) + _sandwich(
        gain, motion_covariance
    )
    return state, 0.5 * (covariance + tf.transpose(covariance, [0, 2, 1]))


def _inverse_rotation(turn: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the inverse of Rz Ry Rx for yaw, pitch and roll [B, 3, 1], and its rotation axes.

    Both are [B, 3, 3]. The yaw, pitch and roll axes are columns, expressed in the rotated frame.
    """
    angles, cross = turn[..., None], CROSS[::-1]
    rodrigues = (1 - tf.cos(angles)) * (cross @ cross) - tf.sin(angles) * cross
    undo_yaw, undo_pitch, undo_roll = tf.unstack(rodrigues + _IDENTITY[:3, :3], axis=1)
    inverse = undo_roll @ undo_pitch @ undo_yaw
    return inverse, tf.concat([inverse[..., 2:], undo_roll[..., 1:2], undo_roll[..., :1]], axis=2)


def _tilt_terms(tilt: tf.Tensor, turn: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Return the terms of the prediction that depend on `tilt` [B, 2, 1], given `turn` [B, 3, 1].

    They are the up direction in the body frame [B, 3, 1], its Jacobian with respect to the tilt
    [B, 3, 2], and the next tilt's Jacobians with respect to the turn [B, 2, 3] and to the tilt
    [B, 2, 2].

    `tilt` is pitch and roll, and `turn` is yaw, pitch and roll, all in radians.
    """
    sin_pitch, sin_roll = tf.unstack(tf.sin(tilt), axis=1)
    cos_pitch, cos_roll = tf.unstack(tf.cos(tilt), axis=1)
    yaw = turn[:, 0]
    zero, one = tf.zeros_like(yaw), tf.ones_like(yaw)
    up_x, up_y, up_z = -sin_pitch, sin_roll * cos_pitch, cos_roll * cos_pitch
    return (
        _matrix([[up_x], [up_y], [up_z]]),
        _matrix([[-cos_pitch, zero], [sin_roll * up_x, up_z], [cos_roll * up_x, -up_y]]),
        _matrix([[-sin_roll, one, zero], [sin_pitch, zero, one]]),
        _matrix([[one, -yaw * cos_roll], [yaw * cos_pitch, one]]),
    )


def _cross_matrix(vector: tf.Tensor) -> tf.Tensor:
    """Return the skew-symmetric cross-product matrices [B, 3, 3] of vectors [B, 3, 1]."""
    return tf.reshape(tf.reshape(vector, [-1, 3]) @ CROSS.reshape(3, 9), [-1, 3, 3])


def _matrix(rows: Sequence[Sequence[tf.Tensor]]) -> tf.Tensor:
    """Assemble matrices [B, rows, columns] from a nested list of entries, each [B, 1]."""
    entries = tf.stack([entry for row in rows for entry in row], axis=1)
    return tf.reshape(entries, [-1, len(rows), len(rows[0])])


def _block_matrix(blocks: dict[tuple[int, int], tf.Tensor]) -> tf.Tensor:
    """Assemble matrices [B, 17, 17] from their nonzero blocks.

    A key is (block row, block column), counting the six parts of the state from 0: translation,
    velocity, tilt, accelerometer bias, turn and gyro bias. A block is [B, rows, columns], where the
    tilt has a size of 2 and every other part 3.
    """
    like = next(iter(blocks.values()))
    zeros = {(m, n): tf.zeros([like.shape[0], m, n], like.dtype) for m in (2, 3) for n in (2, 3)}
    rows = [
        tf.concat([blocks.get((i, j), zeros[m, n]) for j, n in enumerate(_SIZES)], axis=2)
        for i, m in enumerate(_SIZES)
    ]
    return tf.concat(rows, axis=1)


def _sandwich(outer: tf.Tensor, inner: tf.Tensor) -> tf.Tensor:
    """Return outer @ inner @ outer^T for batches of matrices."""
    return tf.matmul(outer @ inner, outer, transpose_b=True)
