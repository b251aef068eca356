"""From a window of frames and a carried state to motions: CNN, LSTM, head and filter."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import Context, Field
from graphkit.geometry.products import matmul
from graphkit.layers import dense, lstm
from graphkit.stages.odometry import ekf
from graphkit.stages.odometry.ekf import STATE_SIZE, Belief
from graphkit.stages.odometry.encoder import encode
from graphkit.stages.odometry.options import ModelOptions

INITIALIZER_SCOPE = "initializer_layer"

State = Mapping[str, tf.Tensor]

_LSTM_SCOPE = "rnn_layer/rnn_layer/rnn/multi_rnn_cell/cell_{}/cudnn_compatible_lstm_cell"
_FIXED_DEVIATION = 0.1
_MIN_VARIANCE = np.array([1e-6, 1e-7], np.float32).repeat(3)
#: The size of a car's motion in one frame, and of an untrained network's error, for `normalise`.
_TYPICAL_MOTION = np.array([1, 0.05, 0.05, 0.05, 0.01, 0.01], np.float32)


@dataclass(frozen=True)
class Estimate:
    """The model's outputs for one window."""

    measured: Belief  # the head's motions [T, B, 6]
    motion: Belief  # after the filter, if there is one
    start: State  # the state that the window began with
    carried: State  # the state after `stride` steps
    images: Mapping[str, tf.Tensor]  # feature maps for TensorBoard


def input_fields(options: ModelOptions, window: int) -> dict[str, Field]:
    """Return the fields of one window's inputs: `frames`, and with a filter `imu` and `dt`.

    `window` counts steps. In a batch they are [window + 1, B, H, W, C], [window, B, 6] and
    [window, B].
    """
    fields = {"frames": Field((window + 1, *options.frame_shape), options.frame_dtype, 1)}
    if options.filter:
        fields |= {"imu": Field((window, 6), batch_axis=1), "dt": Field((window,), batch_axis=1)}
    return fields


def state_fields(options: ModelOptions) -> dict[str, Field]:
    """Return the fields of the state that is carried from one window to the next.

    `lstm_state` [2, layers, B, units] has all layers' hidden states and then their cell states.
    With a filter, there are also `filter_state` [B, 17] and `filter_covariance` [B, 17, 17].
    """
    fields = {"lstm_state": Field((2, options.lstm_layers, options.lstm_units), batch_axis=2)}
    if options.filter:
        fields["filter_state"] = Field((STATE_SIZE,))
        fields["filter_covariance"] = Field((STATE_SIZE, STATE_SIZE))
    return fields


def estimate(
    context: Context,
    options: ModelOptions,
    inputs: Mapping[str, tf.Tensor],
    state: State,
    restart: tf.Tensor,
    stride: int,
    *,
    cold_velocity: tf.Tensor | None = None,
    true_motions: tf.Tensor | None = None,
) -> Estimate:
    """Build the model for one window of `inputs` (`input_fields`), from `state` (`state_fields`).

    Lanes where `restart` [B] is true ignore `state`. They start from the initializer if there is
    one, or else from zeros, with `cold_velocity` [B, 3] if given. The state after `stride` steps is
    carried on. `true_motions` [T, B, 6], if given, replace the network's measurements.

    `inputs` has `frames` [T + 1, B, H, W, C] and, with a filter, `imu` [T, B, 6] and `dt` [T, B].
    `state` has `lstm_state` and, with a filter, `filter_state` and `filter_covariance`.
    `cold_velocity` is in m/s in the body frame. A motion is x, y, z in metres, then yaw, pitch,
    roll in radians.
    """
    features, images = encode(context, inputs["frames"], options)
    if options.initializer:
        fresh = _initial_state(context, features, options)
    else:
        fresh = _cold_state(options, features.shape[1], cold_velocity)
    start = {
        name: tf.where_v2(_broadcastable(restart, field), fresh[name], state[name])
        for name, field in state_fields(options).items()
    }
    hidden, lstm_state = _run_lstm(context, features, start["lstm_state"], stride)
    motion = measured = _measure(context, hidden, options, true_motions)
    carried = {"lstm_state": lstm_state}
    if options.filter:
        before = Belief(start["filter_state"], start["filter_covariance"])
        noise = ekf.noise_variances(options.imu_noise)
        after = ekf.run_filter(
            before, measured, inputs["imu"], inputs["dt"], noise, context.portable
        )
        motion = ekf.motion_of(after)
        carried["filter_state"] = after.mean[stride - 1]
        carried["filter_covariance"] = after.covariance[stride - 1]
    return Estimate(measured, motion, start, carried, images)


def measurement(motions: tf.Tensor, deviations: tf.Tensor) -> Belief:
    """Return a Gaussian over motions [..., 6] with independent standard `deviations` [..., 6].

    A small floor is added to the variances.
    """
    variances = tf.square(deviations) + _MIN_VARIANCE
    return Belief(motions, variances[..., None] * np.eye(6, dtype=np.float32))


def _run_lstm(
    context: Context, x: tf.Tensor, state: tf.Tensor, stride: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Run the stacked LSTM on x [T, B, D], from `state` [2, layers, B, U].

    Returns the top layer's output [T, B, U], and the state after `stride` steps.
    """
    hiddens, cells = [], []
    for layer in range(state.shape[1]):
        x, cell = lstm(context, x, (state[0, layer], state[1, layer]), _LSTM_SCOPE.format(layer))
        hiddens.append(x[stride - 1])
        cells.append(cell[stride - 1])
    return x, tf.stack([tf.stack(hiddens), tf.stack(cells)])


def _measure(
    context: Context, hidden: tf.Tensor, options: ModelOptions, true_motions: tf.Tensor | None
) -> Belief:
    """Predict motions [T, B, 6] and their covariances from the LSTM's output [T, B, U].

    A motion is x, y, z in metres, then yaw, pitch, roll in radians. `true_motions` [T, B, 6], if
    given, are returned instead, with a fixed standard deviation.
    """
    steps, batch, units = hidden.shape
    with tf.variable_scope("fc_layer/pair_train_fc_model"):
        x = tf.nn.relu(dense(context, tf.reshape(hidden, [-1, units]), 128, "fc_128"))
        head = tf.reshape(dense(context, x, 12, "fc_12"), [steps, batch, 12])
    motions, deviations = tf.split(head, 2, axis=2)
    if options.normalise:
        # `exp` keeps the standard deviation from crossing zero, where the likelihood would spike.
        motions, deviations = motions * _TYPICAL_MOTION, tf.exp(deviations) * _TYPICAL_MOTION
    if options.fixed_covariance or true_motions is not None:
        deviations = tf.constant(_FIXED_DEVIATION, shape=motions.shape)
    return measurement(motions if true_motions is None else true_motions, deviations)


def _cold_state(options: ModelOptions, batch: int, velocity: tf.Tensor | None) -> State:
    """Return a state of zeros with the filter's prior covariance, and `velocity` [B, 3] if given.

    The keys are `lstm_state`, `filter_covariance` and, with a filter or a `velocity`,
    `filter_state`. `batch` is B, and `velocity` is in m/s in the body frame. The covariance is
    [1, 17, 17], to be broadcast over the batch.
    """
    state = {name: tf.zeros(field.batched(batch)) for name, field in state_fields(options).items()}
    state["filter_covariance"] = tf.constant(ekf.COLD_COVARIANCE[None])
    if velocity is not None:
        around = [ekf.VELOCITY.start, STATE_SIZE - ekf.VELOCITY.stop]
        state["filter_state"] = tf.pad(velocity, [[0, 0], around])
    return state


def _initial_state(context: Context, features: tf.Tensor, options: ModelOptions) -> State:
    """Predict the starting state from the first `initializer_steps` of `features` [T, B, D]."""
    batch = features.shape[1]
    x = tf.reshape(tf.transpose(features[: options.initializer_steps], [1, 0, 2]), [batch, -1])
    shape = [batch, 2, options.lstm_layers, options.lstm_units]
    with tf.variable_scope(INITIALIZER_SCOPE):
        recurrent = tf.tanh(dense(context, x, 2 * options.lstm_layers * options.lstm_units, "fc"))
        state = {"lstm_state": tf.transpose(tf.reshape(recurrent, shape), [1, 2, 0, 3])}
        if options.filter:
            lower = np.flatnonzero(np.tri(STATE_SIZE))
            guess = dense(context, x, STATE_SIZE + len(lower), "fc_ekf")
            state["filter_state"], roots = tf.split(guess, [STATE_SIZE, len(lower)], axis=1)
            scatter = np.eye(STATE_SIZE**2, dtype=np.float32)[lower]
            factor = tf.reshape(matmul(tf.square(roots), scatter), [batch, STATE_SIZE, STATE_SIZE])
            state["filter_covariance"] = matmul(factor, factor, transpose_b=True)
    return state


def _broadcastable(lanes: tf.Tensor, field: Field) -> tf.Tensor:
    """Reshape one value per lane [B] so that it broadcasts against a batch of `field`."""
    shape = [1] * len(field.shape)
    shape.insert(field.batch_axis, -1)
    return tf.reshape(lanes, shape)
