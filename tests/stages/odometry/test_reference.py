"""Agreement with values recorded from the original program, its errors corrected."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.geometry.matrices import rigid
from graphkit.stages.odometry import ekf, losses, network
from graphkit.stages.odometry.composition import compose
from graphkit.stages.odometry.ekf import Belief
from graphkit.stages.odometry.encoder import encode
from graphkit.stages.odometry.lanes import Lanes, Layout
from graphkit.stages.odometry.metrics import Track, score, segment_drift
from graphkit.stages.odometry.options import LossOptions, ModelOptions
from graphkit.stages.odometry.range_image import range_image
from graphkit.stages.odometry.synthetic import SyntheticDrive
from graphkit.tower.context import Context
from support.odometry import compute
from support.reference import read_tsv, seeded_weights

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "reference" / "odometry"


@pytest.fixture(scope="module")
def case(folder):
    return dict(np.load(folder / "case.npz"))


def inputs_of(case, prefix):
    start = f"{prefix}_in_"
    return {
        key.removeprefix(start): tf.constant(value.astype(np.float32))
        for key, value in case.items()
        if key.startswith(start)
    }


def assert_recorded(case, prefix, found, tolerance=1e-4):
    """`found` must hold every recorded output of the prefix."""
    recorded = [k for k in case if k.startswith(f"{prefix}_") and "_in_" not in k]
    assert {f"{prefix}_{name}" for name in found} == set(recorded)
    for name, value in found.items():
        expected = case[f"{prefix}_{name}"]
        bound = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(value, expected, rtol=0, atol=bound, err_msg=name)


def mixed_losses(motion, given):
    labels = {
        "motions": given["fc_labels"],
        "poses": given["se3_labels"],
        "start_pose": given["pose"],
    }
    parts = losses.window_losses(motion, labels, LossOptions())
    return [0.75 * parts["se3_loss"] + 0.25 * parts["fc_loss"], parts["se3_loss"], parts["fc_loss"]]


def test_composition_and_pose_loss(case):
    def build():
        given = inputs_of(case, "se3")
        poses = compose(given["pose"], given["motion"])
        parts = list(losses.pose_losses(poses, given["labels"], 500).values())
        gradient = tf.gradients(parts[0], given["motion"])[0]
        return {"poses": poses, "losses": parts, "grad_motion": gradient}

    assert_recorded(case, "se3", compute(build))


@pytest.mark.parametrize("prefix", ["fc", "fcsmall"])
def test_motion_loss(case, prefix):
    def build():
        given = inputs_of(case, prefix)
        loss = losses.motion_loss(Belief(given["motion"], given["cov"]), given["labels"], 50)
        parts = [loss, *losses.motion_errors(given["motion"], given["labels"]).values()]
        by_motion, by_covariance = tf.gradients(loss, [given["motion"], given["cov"]])
        return {"losses": parts, "grad_motion": by_motion, "grad_cov": by_covariance}

    recorded = case[f"{prefix}_grad_cov"]
    symmetric = {f"{prefix}_grad_cov": (recorded + recorded.swapaxes(2, 3)) / 2}
    assert_recorded(case | symmetric, prefix, compute(build))


def test_filter(case):
    def build():
        given = inputs_of(case, "ekf")
        imu, dt, head = given["imu"], given["dt"], given["head"]
        noise = tf.square(tf.reshape(given["noise"], [12])) + 1e-8
        measured = network.measurement(head[..., :6], head[..., 6:])
        states = ekf.run_filter(Belief(given["state"], given["cov"]), measured, imu, dt, noise)
        motion = ekf.motion_of(states)
        parts = mixed_losses(motion, given)
        by_head, by_noise = tf.gradients(parts[0], [head, given["noise"]])
        first = imu[0, ..., None]
        predicted, by_state, noise_jacobian = ekf.predict(
            given["state"][..., None], first[:, 2::-1], first[:, 3:], dt[0, :, None, None]
        )
        return {
            "predicted": predicted[..., 0],
            "F": by_state,
            "G": noise_jacobian,
            "states": states.mean,
            "covs": states.covariance,
            "motion": motion.mean,
            "motion_cov": motion.covariance,
            "losses": parts,
            "grad_head": by_head,
            "grad_noise": by_noise,
        }

    assert_recorded(case, "ekf", compute(build))


@pytest.mark.parametrize("variant", ["plain", "fused", "init"])
def test_whole_model(case, folder, variant):
    options = ModelOptions(
        lstm_layers=2,
        lstm_units=32,
        filter=variant != "plain",
        initializer=variant == "init",
        initializer_steps=2,
    )
    names = {"lstm_state": "lstm_state", "filter_state": "ekf_state"}
    names["filter_covariance"] = "ekf_cov"
    rows = [row["name"] for row in read_tsv(folder / "variables.tsv")]

    def build():
        given = inputs_of(case, "model")
        given["frames"] = tf.transpose(given["frames"], [0, 1, 3, 4, 2])
        state = {ours: given[theirs] for ours, theirs in names.items()}
        restart = tf.constant([variant == "init"] * 2)
        found = network.estimate(Context(), options, given, state, restart, 3)
        parts = mixed_losses(found.motion, given)
        variables = tf.trainable_variables()
        gradients = zip(variables, tf.gradients(parts[0], variables), strict=True)
        norms = {v.op.name: tf.norm(tf.cast(g, tf.float64)) for v, g in gradients}
        outputs = {
            "motion": found.motion.mean,
            "motion_cov": found.motion.covariance,
            "poses": compose(given["pose"], found.motion.mean),
            "losses": parts,
            "grad_norms": [norms.get(name, tf.constant(0.0)) for name in rows],
            **{names[name]: value for name, value in found.carried.items()},
        }
        if variant == "init":
            outputs |= {f"start_{names[name]}": value for name, value in found.start.items()}
        return outputs

    found = compute(build, seeded_weights(folder / "variables.tsv", 0))
    np.testing.assert_allclose(found["grad_norms"], case[f"{variant}_grad_norms"], rtol=1e-3)
    assert_recorded(case, variant, found)


@pytest.mark.parametrize(
    ("prefix", "sensor", "table"),
    [("model", "lidar", "variables.tsv"), ("camera", "camera", "variables_camera.tsv")],
)
def test_features(case, folder, prefix, sensor, table):
    options = ModelOptions(sensor=sensor)
    frames = case[f"{prefix}_in_frames"].transpose(0, 1, 3, 4, 2).astype(options.frame_dtype)
    if options.is_camera:
        frames = frames[..., ::-1]  # recorded with blue first
    features = compute(
        lambda: encode(Context(), tf.constant(frames), options)[0],
        seeded_weights(folder / table, 0),
    )
    assert_recorded(case, prefix, {"features": features})


def test_range_image(case):
    image = range_image(case["scan_in_points"], (64, 1152))
    assert_recorded(case, "scan", {"image": image.transpose(2, 0, 1)}, 1e-5)


def test_lanes(case):
    drive = SyntheticDrive(ModelOptions(), 30, 0, False)
    drive.poses = case["lanes_in_poses"]
    lanes = Lanes([drive], Layout(3, 3, 4, two_way=True), "")
    lanes.frame = lambda drive, number: np.full((1, 1, 2), number)
    examples = [lanes.example(index, None) for index in range(len(lanes))]

    def batched(values):
        return np.reshape(values, (4, 4, *values[0].shape)).swapaxes(1, 2)

    found = {
        "frame_ids": batched([e["frames"][:, 0, 0, 0] for e in examples]),
        "fc_labels": batched([e["motions"] for e in examples]),
        "poses": batched([np.vstack([e["start_pose"], e["poses"]]) for e in examples]),
    }
    assert_recorded(case, "lanes", found)


def test_metrics(case):
    truth, estimate = (case[f"metric_in_{name}"] for name in ("truth", "estimate"))
    track = Track.from_common_start(*(rigid(p[..., :3], p[..., 3]) for p in (truth, estimate)))
    scores = score([track])
    found = [scores["t_rel"], scores["r_rel"], scores["ate"], len(segment_drift(track))]
    np.testing.assert_allclose(found, case["metric_values"], rtol=1e-6)
