import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.odometry import ekf
from graphkit.stages.odometry.ekf import Belief
from graphkit.stages.odometry.metrics import Track, score
from graphkit.stages.odometry.network import measurement
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.poses import GRAVITY, chain, from_motions, steps_between, to_motions
from graphkit.stages.odometry.synthetic import SyntheticDrive
from support.odometry import compute

MEASUREMENT_NOISE = np.repeat([0.05, 0.002], 3)


def predict(states, rates_zyx, accelerations, dt=0.1):
    def build():
        columns = [
            np.float32(np.atleast_2d(v))[..., None] for v in (states, rates_zyx, accelerations)
        ]
        seconds = tf.fill([len(columns[0]), 1, 1], dt)
        return ekf.predict(*map(tf.constant, columns), seconds)

    state, by_state, by_noise = compute(build)
    return state[..., 0], by_state, by_noise


def state_with(velocity=(0, 0, 0), tilt=(0, 0)):
    return np.concatenate([np.zeros(3), velocity, tilt, np.zeros(9)])


def test_a_left_turn_moves_left_in_the_old_frame():
    (state,), _, _ = predict(state_with((10, 0, 0)), (0.5, 0, 0), (0, 5, GRAVITY))
    np.testing.assert_allclose(state[:3], [1, 0.025, 0], atol=1e-6)
    np.testing.assert_allclose(state[3:6], [10, 0, 0], atol=0.02)


def test_pitch_has_the_sign_of_the_gyro_and_the_labels():
    # Positive pitch lowers the nose, so a level velocity then points above it.
    (state,), _, _ = predict(state_with((10, 0, 0)), (0, 1, 0), (0, 0, GRAVITY))
    np.testing.assert_allclose(state[3:6], [10 * np.cos(0.1), 0, 10 * np.sin(0.1)], atol=1e-5)
    np.testing.assert_allclose(state[[6, 12]], [0.1, 0.1], atol=1e-6)


def test_turning_on_a_slope_exchanges_pitch_and_roll():
    before = np.array([0, 0, 0, 0, 0.05, -0.03])
    turn = np.array([0, 0, 0, 0.02, 0, 0])
    after = to_motions(from_motions(before[None]) @ from_motions(turn[None]))[0]
    (state,), _, _ = predict(state_with(tilt=before[4:]), (0.2, 0, 0), (0, 0, GRAVITY))
    np.testing.assert_allclose(state[6:8] - before[4:], after[4:] - before[4:], rtol=0.03)


@pytest.mark.parametrize("seed", range(2))
def test_jacobians_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    point = rng.normal(0, 0.5, 23)  # state, rate, acceleration
    nudged = point + 0.01 * np.vstack([np.zeros(23), np.eye(23), -np.eye(23)])
    states, by_state, by_noise = predict(*np.split(nudged, [17, 20], axis=1), dt=0.3)
    slopes = (states[1:24] - states[24:]).T / 0.02
    np.testing.assert_allclose(by_state[0], slopes[:, :17], atol=2e-4)
    np.testing.assert_allclose(by_noise[0, :, :6], -slopes[:, 17:], atol=2e-4)


def filtered(imu, measured, portable=False):
    """Motions [N, B, 6] from `Drive.imu` rows and measurements, one step at a time from cold."""
    lanes = measured.shape[1]
    state = np.zeros((lanes, 17)), np.tile(ekf.COLD_COVARIANCE, (lanes, 1, 1))
    with tf.Graph().as_default(), tf.Session() as session:
        start = Belief(*(tf.placeholder("float32", value.shape) for value in state))
        sample, motion = (tf.placeholder("float32", [1, lanes, n]) for n in (7, 6))
        seen = measurement(motion, tf.ones_like(motion) * MEASUREMENT_NOISE)
        noise = ekf.noise_variances(ModelOptions().imu_noise)
        after = ekf.run_filter(start, seen, sample[..., :6], sample[..., 6], noise, portable)
        step = session.make_callable([after, ekf.motion_of(after).mean], [*start, sample, motion])
        session.run(tf.global_variables_initializer())
        motions = []
        for row, measurements in zip(imu, measured, strict=True):
            states, output = step(*state, np.tile(row, (1, lanes, 1)), measurements[None])
            state = [value[0] for value in states]
            motions.append(output[0])
    return np.array(motions)


def with_noise(truth, draws):
    noise = np.random.default_rng(0).normal(0, MEASUREMENT_NOISE, (len(truth), draws, 6))
    return truth[:, None] + noise


def scores(truth, motions):
    truth, *estimates = (chain(from_motions(m)) for m in [truth, *motions.swapaxes(0, 1)])
    return score([Track.from_common_start(truth, estimate) for estimate in estimates])


def test_the_filter_improves_noisy_measurements_in_either_form():
    drive = SyntheticDrive(ModelOptions(), 200, 0, False)
    truth = to_motions(steps_between(drive.poses))
    measured = with_noise(truth, 2)
    fused = filtered(drive.imu, measured)
    before, after = scores(truth, measured), scores(truth, fused)
    assert after["translation_m"] < 0.5 * before["translation_m"]
    assert after["rotation_deg"] < 0.5 * before["rotation_deg"]
    np.testing.assert_allclose(filtered(drive.imu, measured, portable=True), fused, atol=1e-4)


def test_a_real_imu_lessens_drift(shared):
    table = np.loadtxt(shared / "data" / "kitti_imu" / "seq_06.dat", skiprows=1)
    truth, imu = table[:, 1:7], table[:, [7, 8, 9, 10, 11, 12, 0]]
    measured = with_noise(truth, 10)
    before, after = scores(truth, measured), scores(truth, filtered(imu, measured))
    assert after["t_rel"] < before["t_rel"]
    assert after["r_rel"] < before["r_rel"]
