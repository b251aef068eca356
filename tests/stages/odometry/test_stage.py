"""The stage as the engine runs it."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.data.batches import stack_examples
from graphkit.formats.trajectories import read_poses
from graphkit.inference.checkpoint import load_model
from graphkit.inference.model import SessionModel
from graphkit.stages.odometry.ekf import COLD_COVARIANCE
from graphkit.stages.odometry.inference import run_drive
from graphkit.stages.odometry.lanes import Lanes, Layout
from graphkit.stages.odometry.stage import Odometry
from graphkit.stages.odometry.synthetic import SyntheticDrive
from graphkit.tower.context import Context
from graphkit.weights.reader import open_weights
from support.cli import contents, graphkit, graphkit_json, logged
from support.odometry import TINY, compute, odometry_config, write_sequence

STANDING_STILL = ("optimizer.learning_rate=0", "summaries.images_every=0")


def train(run_dir, *settings, steps=2, flags=()):
    settings = [f"--set={text}" for text in (*TINY, "summaries.log_every=1", *settings)]
    return graphkit(
        "train", "--stage", "odometry", "--run-dir", run_dir, "--steps", steps, *settings, *flags
    )


def weights_of(run_dir):
    return dict(open_weights(run_dir, False).model(True))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Three steps of a tiny model, on two windows per epoch."""
    folder = tmp_path_factory.mktemp("odometry") / "run"
    schedules = ("loss.mix={0: 0, 1: 1}", "learning.epoch_rates={1: 1e-5}")
    train(folder, "data.synthetic_frames=5", *schedules, steps=3)
    return folder


@pytest.fixture(scope="module")
def model(run):
    with load_model(run) as loaded:
        yield loaded


def test_the_mix_and_the_rate_follow_the_epoch(run):
    lines = logged(run)
    assert [(line["epoch"], line["alpha"]) for line in lines] == [(0, 0), (0, 0), (1, 1)]
    assert [line["learning_rate"] for line in lines] == pytest.approx([2e-3, 2e-3, 1e-5])
    assert (lines[0]["pose"], lines[0]["motion"]) == (lines[0]["se3_loss"], 0)
    assert (lines[2]["pose"], lines[2]["motion"]) == (0, lines[2]["fc_loss"])


def test_training_lowers_the_loss_on_windows_seen_before(tmp_path):
    pose_loss_alone = ("loss.mix={0: 0}", "loss.measurement_weight=0", "model.channel_scale=0.1")
    train(tmp_path, "data.synthetic_frames=3", "model.filter=false", *pose_loss_alone, steps=60)
    lines = logged(tmp_path)
    assert lines[-1]["se3_loss"] < 0.7 * lines[0]["se3_loss"]


def test_the_training_tower_and_inference_carry_the_same_state(model):
    """Overlapping windows hand on the state after one stride; inference pads its last window."""
    config = odometry_config(*TINY, "data.window=3", "data.stride=2")
    drive = SyntheticDrive(config.model, 6, 0, True)
    motions, covariances = run_drive(model, drive, 2)
    assert motions.shape == (5, 6)

    original, model.stage = model.stage, Odometry(config)
    try:
        windows = model.run_tower(Lanes([drive], Layout(3, 2), ""), [[0], [1]])
        first, second = (outputs for _, _, outputs in windows)
    finally:
        model.stage = original
    for name, expected in (("motions", motions), ("covariances", covariances)):
        np.testing.assert_allclose(first[name][:, 0], expected[:3], rtol=1e-3, atol=1e-6)
        np.testing.assert_allclose(second[name][:, 0], expected[2:], rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_two_windows_equal_one_long_window_on_one_tower_or_two(tmp_path):
    same = (*STANDING_STILL, "data.synthetic_frames=5", "train.batch_size=4")
    train(tmp_path / "long", *same, "data.window=2", steps=1)
    (long,) = logged(tmp_path / "long")
    for towers in (1, 2):
        train(tmp_path / str(towers), *same, "data.window=1", flags=("--towers", towers))
        first, second = logged(tmp_path / str(towers))
        assert first["fc_loss"] != pytest.approx(second["fc_loss"], rel=1e-2)
        mean = (first["fc_loss"] + second["fc_loss"]) / 2
        assert mean == pytest.approx(long["fc_loss"], rel=1e-4)
        assert first["fc_xyz_loss"] + second["fc_xyz_loss"] == pytest.approx(
            long["fc_xyz_loss"], rel=1e-4
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "scope"), [("initializer", "initializer_layer/"), ("noise", "imu_noise_params/")]
)
def test_a_mode_leaves_all_other_variables_bit_identical(run, tmp_path, mode, scope):
    settings = (f"learning.mode={mode}", "model.initializer=true", "data.window=1")
    flags = ("--init-from", run, "--set", "init.exclude=[initializer_layer/*]")
    train(tmp_path, *settings, "checkpoints.every=1", steps=3, flags=flags)
    source, last = weights_of(run), weights_of(tmp_path)
    first = weights_of(min((tmp_path / "checkpoints").glob("*1.index")))
    changed = {name for name in last if first[name].tobytes() != last[name].tobytes()}
    assert changed >= {name for name in last if name.startswith(scope) and "bias_sqrt" not in name}
    assert all(name.startswith(scope) for name in changed)
    for name in source.keys() - changed - {n for n in source if n.startswith(scope)}:
        assert source[name].tobytes() == last[name].tobytes()


def first_estimate(*settings, training=True, found=(False, True)):
    """The start state and the measurements of two lanes whose stored state is all ones."""
    stage = Odometry(odometry_config(*TINY, "data.window=1", *settings))
    data = stage.training_data().train
    batch = stack_examples(stage.fields(), [data.example(i, None) for i in (0, 1)], data, [0, 1])

    def build():
        state = {name: tf.ones(field.batched(2)) for name, field in stage.state_fields().items()}
        context = Context(training, batch_size=2, state=state, state_found=tf.constant(found))
        estimate = stage._estimate({n: tf.constant(v) for n, v in batch.items()}, context)
        return estimate.start, estimate.measured

    return batch, *compute(build)


def test_a_cold_lane_is_told_nothing_of_the_labels():
    _, start, _ = first_estimate()
    np.testing.assert_array_equal(start["filter_state"], [[0] * 17, [1] * 17])
    np.testing.assert_array_equal(start["filter_covariance"][0], COLD_COVARIANCE)
    assert start["lstm_state"].mean(axis=(0, 1, 3)).tolist() == [0, 1]


def test_labels_reach_the_filter_on_request_and_only_in_training():
    settings = ("learning.true_cold_velocity=true", "learning.true_measurements=true")
    batch, start, measured = first_estimate(*settings)
    velocity = batch["motions"][0, 0, :3] / batch["dt"][0, 0]
    np.testing.assert_allclose(start["filter_state"][:, 3:6], [velocity, [1, 1, 1]], rtol=1e-6)
    np.testing.assert_array_equal(measured.mean, batch["motions"])
    np.testing.assert_allclose(measured.covariance[0, 0], 0.01 * np.eye(6), atol=2e-6)

    _, start, measured = first_estimate(*settings, training=False)
    assert not start["filter_state"][0].any()
    assert np.abs(measured.mean - batch["motions"]).max() > 0.05


@pytest.mark.parametrize(("probability", "carried"), [(0, True), (1, False)])
def test_the_initializer_starts_cold_lanes_and_some_others(probability, carried):
    _, start, _ = first_estimate(
        "model.initializer=true", f"learning.initializer_probability={probability}"
    )
    assert [(lane == 1).all() for lane in start["filter_state"]] == [False, carried]
    covariance = start["filter_covariance"][0]
    np.testing.assert_allclose(covariance, covariance.T, atol=1e-7)
    assert covariance.any()


def test_predicted_files_score_as_evaluate_does(run, tmp_path):
    write_sequence(tmp_path, "07", imu=True)
    graphkit("predict", run, tmp_path / "sequences/07", "--output", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["07.png", "07.txt"]
    poses = read_poses(tmp_path / "out/07.txt").poses
    assert len(poses) == 8
    np.testing.assert_allclose(poses[0], np.eye(4), atol=1e-9)

    direct = graphkit_json("evaluate", run, "--data", tmp_path)
    from_file = graphkit_json(
        "evaluate", "--trajectory", tmp_path / "out/07.txt", "--data", tmp_path / "poses/07.txt"
    )
    assert direct["metrics"]["t_rel"] is None
    for name in ("ate", "translation_m", "rotation_deg"):
        assert from_file["units"][name] == direct["units"][name]
        for part in ("metrics", "baseline"):
            assert from_file[part][name] == pytest.approx(direct[part][name], rel=1e-4)

    refusal = graphkit("predict", run, tmp_path, "--output", tmp_path / "poses", status=2)
    assert "Choose another --output" in " ".join(refusal.stderr.split())


def test_predict_spares_true_poses_and_the_users_files(run, tmp_path):
    for root in (tmp_path / "a", tmp_path / "b"):
        write_sequence(root, "07")
    (tmp_path / "a/poses/07.txt").rename(tmp_path / "a/07.txt")
    before = contents(tmp_path)
    for inputs, output, message in [
        (["a"], "a", "07.txt would be overwritten"),
        (["a"], "a/poses", "07.txt is where true values belong"),
        (["a", "b"], "out", "would both be written to"),
    ]:
        paths = [tmp_path / name for name in inputs]
        refusal = graphkit("predict", run, *paths, "--output", tmp_path / output, status=2)
        assert message in refusal.stderr
    assert contents(tmp_path) == before


def test_iterations_are_said_to_have_no_effect(run, tmp_path):
    write_sequence(tmp_path)
    result = graphkit("predict", run, tmp_path, "--output", tmp_path / "out", "--iterations", 3)
    assert "--iterations has no effect" in result.stderr


def test_bare_scans_are_predicted_without_the_filter(model, tmp_path, caplog):
    write_sequence(tmp_path)
    poses, _ = model.stage.predict(model, [tmp_path / "sequences/00/velodyne"], tmp_path, None)
    assert len(read_poses(poses).poses) == 8
    assert "run without the filter" in caplog.text


def test_scoring_a_few_windows_uses_the_start_of_the_drive(model):
    options = model.stage.config.model
    whole, start = SyntheticDrive(options, 9, 0, True), SyntheticDrive(options, 9, 0, True)
    start.poses, start.length = whole.poses[:5], 5
    few = model.stage.evaluate(model, Lanes([whole], Layout(2, 2), ""), 2)
    assert (
        few.metrics == model.stage.evaluate(model, Lanes([start], Layout(2, 2), ""), None).metrics
    )


def test_diverged_weights_have_no_score(run, model):
    weights = {name: np.full_like(value, np.nan) for name, value in weights_of(run).items()}
    with SessionModel(model.stage, weights) as diverged:
        result = model.stage.evaluate(diverged, model.stage.training_data().val, None)
    assert set(result.metrics.values()) == {None}
    assert "not finite" in result.protocol


def test_a_drive_too_short_for_the_batch_says_what_would_fit(tmp_path):
    write_sequence(tmp_path, frames=4)
    arguments = ("--stage", "odometry", "--data", tmp_path, "--run-dir", tmp_path / "run")
    message = " ".join(graphkit("train", *arguments, status=2).stderr.split())
    assert "Try --batch-size 2 --set data.window=3" in message


@pytest.mark.slow
@pytest.mark.parametrize(("name", "fused"), [("kitti_odometry", False), ("kitti_raw", True)])
def test_real_samples_train(shared, tmp_path, name, fused):
    result = train(tmp_path, flags=("--data", shared / "data" / name, "--batch-size", 3))
    assert all(np.isfinite(line["loss"]) for line in logged(tmp_path))
    assert ("imu_noise_params/gyro_sqrt" in weights_of(tmp_path)) == fused
    assert ("no IMU files" in result.stderr) != fused
    assert ("nothing is validated" in result.stderr) == fused
