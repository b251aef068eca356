"""The stage through the command line: training, its summaries, evaluation and prediction."""

import shutil

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

from graphkit.graph.optimizers import make_optimizer
from graphkit.stages.rpn.network import SCOPE
from graphkit.stages.rpn.stage import Rpn
from graphkit.weights.reader import open_weights
from graphkit.weights.record import AVERAGE_SUFFIX
from support.cli import contents, graphkit, graphkit_json, logged
from support.rpn import TINY, rpn_config, set_flags, street, write_kitti, write_list, write_scan

CARS = [(12, 3), (22, -4)]
HEAD = f"{SCOPE}/fc2/weights"
QUICK = ("proposals.passes=1", "data.crop={x: [6, 28], y: [-8, 8]}")


@pytest.fixture(scope="module")
def kitti(tmp_path_factory):
    root = write_kitti(tmp_path_factory.mktemp("kitti"), 3, CARS)
    write_list(root, "val.txt", "2\n")
    return root


def train(run, kitti, *settings, steps, status=0):
    arguments = ["--stage", "rpn", "--data", kitti, "--run-dir", run, "--steps", steps]
    return graphkit("train", *arguments, *set_flags(*TINY, *QUICK, *settings), status=status)


def checkpoints(run):
    """The variables of each checkpoint, oldest first."""
    opened = [open_weights(index) for index in (run / "checkpoints").rglob("*.index")]
    return [dict(weights) for weights in sorted(opened, key=lambda w: w.record.step)]


WATCHED = (
    "devices.towers=2",
    "checkpoints.every=1",
    "summaries.log_every=1",
    "model.norm_decay_every=2",
    "model.dropout_keep=0.7",
    "optimizer.schedule.every=4",
)


@pytest.fixture(scope="module")
def watched(tmp_path_factory, kitti):
    """Three steps on two towers, each with histograms, a trace and a checkpoint."""
    run = tmp_path_factory.mktemp("watched")
    train(run, kitti, *WATCHED, "summaries={histograms_every: 1, trace_every: 1}", steps=3)
    return run


@pytest.fixture(scope="module")
def learnt(tmp_path_factory, kitti):
    run = tmp_path_factory.mktemp("learnt")
    model = "model={points: 32, point_widths: [16, 32], dense_widths: [32]}"
    train(run, kitti, model, "train.batch_per_tower=16", "optimizer.learning_rate=0.02", steps=500)
    return run


def test_each_term_and_the_decay_are_logged_and_the_loss_is_their_sum(watched):
    lines = logged(watched)
    assert [line["norm_decay"] for line in lines] == [0.5, 0.5, 0.75]
    for line in lines:
        terms = [line[name] for name in ("objectness", "loc_x", "loc_y", "loc_z")]
        assert min(terms) > 0 and line["loss"] == pytest.approx(sum(terms), rel=1e-5)
    assert [line["step"] for line in logged(watched, "val")] == [3]


def test_the_average_follows_each_update(watched):
    saved = checkpoints(watched)
    for done in (2, 3):
        before, after, keep = saved[done - 2], saved[done - 1], (1 + done) / (10 + done)
        wanted = keep * before[HEAD + AVERAGE_SUFFIX] + (1 - keep) * after[HEAD]
        np.testing.assert_allclose(after[HEAD + AVERAGE_SUFFIX], wanted, atol=1e-6)
        assert np.abs(after[HEAD] - before[HEAD])[:, 1:].max() > 1e-4  # the offsets are trained
    assert saved[-1]["global_step"].dtype == np.int64
    assert not any("moving" in name for name in saved[-1] if name.endswith(AVERAGE_SUFFIX))


def test_there_is_a_histogram_of_each_weight_and_a_trace(watched):
    (file,) = watched.glob("events.out.*")
    events = list(tf.train.summary_iterator(str(file)))
    tags = {v.tag for event in events for v in event.summary.value if v.HasField("histo")}
    assert tags >= {n for n in open_weights(watched).model(False) if "moving" not in n}
    assert [event.step for event in events if event.HasField("tagged_run_metadata")] == [1, 2, 3]


@pytest.mark.slow
def test_summaries_change_nothing_and_a_resume_counts_from_step_zero(watched, kitti, tmp_path):
    train(tmp_path, kitti, *WATCHED, steps=2)
    train(tmp_path, kitti, *WATCHED, steps=3)
    assert [line["step"] for line in logged(tmp_path)] == [1, 2, 3]
    np.testing.assert_equal(checkpoints(tmp_path)[-1], checkpoints(watched)[-1])


@pytest.mark.slow
def test_the_reported_loss_is_the_mean_over_towers(watched, kitti, tmp_path):
    train(tmp_path, kitti, *WATCHED, "devices.towers=1", "train.accumulate=2", steps=1)
    assert logged(tmp_path)[0]["loss"] == pytest.approx(logged(watched)[0]["loss"], rel=1e-5)


def first_steps(name, gradient, rate):
    """Two updates of a weight of 1 under a constant gradient, by each optimiser's formula."""
    g, g2 = gradient, gradient**2
    if name == "rmsprop":  # the mean square starts at 1
        first, second = (rate * g / np.sqrt(k + (1 - k) * g2 + 1e-6) for k in (0.9, 0.81))
        return 1 - 1.9 * first - second
    if name == "adadelta":
        first = g * np.sqrt(1e-6 / (0.05 * g2 + 1e-6))
        return 1 - rate * (first + g * np.sqrt((0.05 * first**2 + 1e-6) / (0.0975 * g2 + 1e-6)))
    start, once, twice = np.sqrt(0.1 + g2 * np.arange(3))
    return {
        "sgd": 1 - 2 * rate * g,
        "momentum": 1 - 2.9 * rate * g,
        "adam": 1 - 2 * rate,
        "adagrad": 1 - rate * g * (1 / once + 1 / twice),
        "ftrl": (once - start - rate * g) / once - rate * g / twice,
    }[name]


@pytest.mark.parametrize(
    "name", ["adam", "sgd", "momentum", "rmsprop", "adadelta", "adagrad", "ftrl"]
)
def test_each_optimiser_has_the_recipes_settings(name):
    stage = Rpn(rpn_config(f"optimizer.name={name}"))
    (group,) = stage.groups()
    with tf.Graph().as_default(), tf.Session() as session:
        weight = tf.get_variable("weight", initializer=tf.ones([], tf.float64))
        optimizer = make_optimizer(group.optimizer or stage.config.optimizer, 0.125)
        update = optimizer.minimize(0.25 * weight)
        session.run(tf.global_variables_initializer())
        session.run(update)
        session.run(update)
        limit = 2e-6 if name == "adam" else 3e-8  # Adam keeps its beta powers in float32
        assert session.run(weight) == pytest.approx(first_steps(name, 0.25, 0.125), abs=limit)


def test_a_short_run_beats_the_baseline_on_a_scan_it_has_not_seen(learnt):
    (line,) = logged(learnt, "val")
    assert line["objectness_ap"] > 0.85 and line["baseline"]["objectness_ap"] == 0.5
    assert line["centre_error"] < 0.75 * line["baseline"]["centre_error"]


@pytest.mark.slow
def test_evaluate_scores_the_validation_split(learnt, kitti):
    result = graphkit_json("evaluate", learnt, "--data", kitti, *set_flags("proposals.passes=3"))
    assert result["metrics"]["recall_at_10"] == 1
    assert result["metrics"]["proposal_ap"] > result["baseline"]["proposal_ap"]
    assert result["metrics"].keys() == result["baseline"].keys()


def test_predict_finds_the_cars_and_uses_the_average_unless_told_not_to(learnt, kitti, tmp_path):
    def predict(folder, *flags):
        scan = kitti / "training/velodyne/000002.bin"
        graphkit("predict", learnt, scan, "--output", tmp_path / folder, "--iterations", 3, *flags)
        return np.loadtxt(tmp_path / folder / "000002_proposals.txt", ndmin=2)

    rows = predict("averaged")
    assert rows[:, 3].tolist() == sorted(rows[:, 3], reverse=True)
    for car in CARS:
        assert np.hypot(*(rows[:5, :2] - car).T).min() < 1
    picture = np.asarray(Image.open(tmp_path / "averaged/000002_top_view.png"))
    assert (picture == (44, 160, 44)).all(axis=-1).any()  # the labels' green
    assert not np.array_equal(predict("plain", "--no-ema"), rows)


def test_predict_takes_bare_scans_and_an_empty_one_gives_no_rows(learnt, tmp_path):
    write_scan(tmp_path / "scans/my $car_$.BIN", street([(6.5, 7)]))  # outside a camera's view
    write_scan(tmp_path / "scans/empty.bin", np.empty((0, 3)))
    result = graphkit(
        "predict", learnt, tmp_path / "scans", "--output", tmp_path, "--iterations", 3
    )
    assert "No calibration" in result.stderr
    assert (tmp_path / "empty_proposals.txt").read_text() == ""
    rows = np.loadtxt(tmp_path / "my $car_$_proposals.txt", ndmin=2)
    assert np.hypot(*(rows[:, :2] - (6.5, 7)).T).min() < 1.5


def test_predict_replaces_no_table_of_the_users_and_no_result_of_another_scan(learnt, tmp_path):
    scans = [write_scan(tmp_path / folder / "0.bin", street([])) for folder in "ab"]
    (tmp_path / "0_proposals.txt").write_text("from another detector")
    before = contents(tmp_path)
    refusal = graphkit("predict", learnt, scans[0], "--output", tmp_path, status=2)
    assert "0_proposals.txt would be overwritten" in refusal.stderr
    refusal = graphkit("predict", learnt, *scans, "--output", tmp_path / "out", status=2)
    assert "would both be written to" in refusal.stderr and contents(tmp_path) == before


def test_check_data_replaces_no_picture_of_the_users(kitti, tmp_path):
    (tmp_path / "validation_000002.png").write_text("mine")
    refusal = graphkit("check-data", "--stage", "rpn", kitti, "--output", tmp_path, status=2)
    assert "would be overwritten" in refusal.stderr and "0 problems" in refusal.stdout
    assert contents(tmp_path) == {"validation_000002.png": b"mine"}


def test_check_data_writes_previews(kitti, tmp_path):
    graphkit("check-data", "--stage", "rpn", kitti, "--output", tmp_path)
    names = sorted(path.stem for path in tmp_path.glob("*.png"))
    assert names == ["training_000000", "training_000001", "validation_000002"]


def test_bad_input_stops_training_with_status_two(kitti, tmp_path):
    result = train(tmp_path / "a", kitti, "model.object_class=Cyclist", steps=1, status=2)
    assert "No Cyclist" in result.stderr
    broken = shutil.copytree(kitti, tmp_path / "broken")
    (broken / "training/velodyne/000001.bin").write_bytes(b"x" * 20)
    assert "000001.bin has 20 bytes" in train(tmp_path / "b", broken, steps=1, status=2).stderr
