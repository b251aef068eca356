"""train, evaluate and predict as a user runs them, on one tiny run."""

import shutil

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import yaml
from PIL import Image

from graphkit.inference.checkpoint import load_model
from graphkit.stages.deepv2d.published.inference import Reconstruction
from graphkit.tower.context import Context
from graphkit.tower.variables import assign, model_scope
from graphkit.weights.reader import open_weights
from support import deepv2d
from support.cli import contents, graphkit, graphkit_json, logged, sets, train

SHORT = (*deepv2d.TINY_FLAGS, "--set", "stages.stage1.train.steps=2", "--log-every", 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    graphkit("train", "--stage", "stage2", *SHORT, "--steps", 3, "--seed", 7, "--run-dir", folder)
    return folder


@pytest.fixture
def frames(tmp_path, room):
    folder = tmp_path / "frames"
    folder.mkdir()
    for number, frame in ((2, 5), (10, 7), (11, 3)):
        Image.fromarray(room[0][frame]).save(folder / f"frame{number}.png")
    np.savetxt(folder / "intrinsics.txt", [deepv2d.INTRINSICS])
    return folder


def test_each_stage_runs_all_its_steps_from_the_one_seed(run):
    for folder, steps in ((run / "stage1", [1, 2]), (run, [1, 2, 3])):
        assert [line["step"] for line in logged(folder)] == steps
        assert yaml.safe_load((folder / "config.yaml").read_text())["seed"] == 7
    name = "motion/encoder/BatchNorm/moving_mean"
    first, second = (open_weights(folder)[name] for folder in (run / "stage1", run))
    assert first.any() and (first == second).all()


def test_evaluate_reports_the_baselines_of_the_data(run, tmp_path, room):
    figures = graphkit_json("evaluate", run, "--data", deepv2d.write_plain(tmp_path, *room))
    constant = np.mean([np.abs(np.median(depth) / depth - 1) for depth in room[1]])
    assert figures["baseline"]["abs_rel_scaled"] == pytest.approx(constant, rel=1e-3)
    # Neighbours are 12 cm away; the four frames nearest the ends have one at 6 or 24 cm.
    assert figures["baseline"]["translation_m"] == pytest.approx(0.125, abs=1e-3)
    assert set(figures["metrics"]) >= {"abs_rel", "delta1", "delta1_scaled", "rotation_deg"}


def test_failed_solves_are_counted_and_reported(run, frames, tmp_path):
    assert [line["failed_solves"] for line in logged(run)] == [0, 0, 0]
    weights = dict(open_weights(run).model(True))
    weights["motion/flow_net/w/biases"] = np.full(2, np.nan, "f")
    np.savez(tmp_path / "broken.npz", **weights)
    model = [tmp_path / "broken.npz", frames, "--stage", "stage2", *deepv2d.TINY_FLAGS]
    said = graphkit("predict", *model, "--iterations", 3, "--output", tmp_path / "out").stderr
    assert "solver failed 12 times" in said  # 3 rounds of 2 steps on 2 edges


def test_predict_writes_depth_points_and_poses_in_metres(run, frames, tmp_path):
    graphkit("predict", run, frames, "--output", tmp_path / "a")
    graphkit(
        "predict", run, frames, "--output", tmp_path / "b", "--set", "model.metres_per_unit=10"
    )
    depth, poses = np.load(tmp_path / "a/depth.npy"), np.loadtxt(tmp_path / "a/poses.txt")
    assert depth.shape == (32, 48) and Image.open(tmp_path / "a/depth.png").size == (48, 32)
    np.testing.assert_allclose(poses[0], np.eye(4)[:3].ravel(), atol=1e-6)
    np.testing.assert_allclose(np.load(tmp_path / "b/depth.npy"), 10 * depth, rtol=1e-6)
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "b/poses.txt"), poses * ([1, 1, 1, 10] * 3), rtol=1e-5
    )
    body = (tmp_path / "a/points.ply").read_bytes().partition(b"end_header\n")[2]
    points = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)]).reshape(32, 48)
    corner = depth[0, 0] * np.array([-23.5 / 40.8, -15.5 / (108.8 / 3), 1])
    np.testing.assert_allclose(points["xyz"][0, 0], corner, rtol=1e-5)
    keyframe = Image.open(frames / "frame2.png").resize((48, 32), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(points["rgb"], keyframe)


def test_predict_in_global_mode_with_another_frame_count_and_no_intrinsics(run, frames, room):
    (frames / "intrinsics.txt").unlink()
    Image.fromarray(room[0][9]).save(frames / "frame12.jpg")
    graphkit("predict", run, frames, "--output", frames, "--set", "inference.mode=global")
    assert np.load(frames / "depths.npy").shape == (4, 32, 48)
    assert np.loadtxt(frames / "poses.txt").shape == (4, 12)
    fx, _, *centre = np.loadtxt(frames / "estimated_intrinsics.txt")
    assert centre == [64, 48] and fx == pytest.approx(1.2 * 128, rel=0.3)


@pytest.mark.parametrize("name", ["poses.txt", "depth.npy", "depth.png", "points.ply"])
def test_predict_into_a_clip_spares_what_the_user_keeps_there(run, frames, name):
    (frames / name).write_text("measured")
    before = contents(frames)
    refusal = graphkit("predict", run, frames, "--output", frames, status=2)
    assert f"{frames / name} would be overwritten" in refusal.stderr
    assert contents(frames) == before


def test_predicted_poses_never_pass_for_a_data_sets_true_ones(run, tmp_path, room):
    clip = deepv2d.write_plain(tmp_path / "clip", *(part[:3] for part in room))
    arguments = ("predict", run, clip, "--output", clip)
    truth = (clip / "poses.txt").read_bytes()
    assert "poses.txt is where true values belong" in graphkit(*arguments, status=2).stderr
    assert (clip / "poses.txt").read_bytes() == truth
    (clip / "poses.txt").unlink()
    assert "poses.txt is where true values belong" in graphkit(*arguments, status=2).stderr

    (clip / "depth").rename(tmp_path / "depth")  # mere frames, to which depth is added later
    graphkit(*arguments)
    (tmp_path / "depth").rename(clip / "depth")
    refusal = graphkit("evaluate", run, "--data", clip, status=2)
    assert "poses.txt was written by graphkit predict" in refusal.stderr


def test_naming_the_runs_own_preset_keeps_its_unit(run, frames, tmp_path):
    tens = tmp_path / "tens.h5"
    graphkit("export-ckpt", run, "--output", tens, *sets(model__metres_per_unit=10))
    graphkit("predict", run, frames, "--output", tmp_path / "metres")
    result = graphkit("predict", tens, frames, "--output", tmp_path / "tens", "--preset", "small")
    metres, found = (np.load(tmp_path / name / "depth.npy") for name in ("metres", "tens"))
    np.testing.assert_allclose(found, 10 * metres, rtol=1e-6)
    assert result.stderr == ""


def test_more_steps_are_said_to_move_input_prob(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    said = train("stage2", copy, *SHORT, "--seed", 7, "--steps", 10, "--dry-run").stderr
    assert "The period of input_prob changes with it, from 2 to 8 steps" in said


def test_stage1_predicts_poses_when_given_depth(run, frames, room, tmp_path):
    arguments = ("predict", run / "stage1", frames, "--output", tmp_path / "out")
    assert "stage2 checkpoint" in graphkit(*arguments, status=2).stderr
    np.save(frames / "depth.npy", room[1][5])
    graphkit(*arguments)
    assert np.loadtxt(tmp_path / "out/poses.txt").shape == (3, 12)


def test_unusable_frames_are_named(run, frames, tmp_path):
    def message(*extra):
        return " ".join(
            graphkit(
                "predict", run, frames, "--output", tmp_path / "out", *extra, status=2
            ).stderr.split()
        )

    assert "joins exactly 5" in message(
        "--set", "model.frames=5", "--set", "model.stereo.mode=concat"
    )
    (frames / "intrinsics.txt").write_text("585 585 320 240")
    assert "outside the 128x96 frames" in message()
    Image.new("RGB", (20, 10)).save(frames / "logo.png")
    assert "logo.png is 20x10" in message()
    assert not (tmp_path / "out").exists()


def test_the_portable_signature_gives_what_predict_gives(run):
    with load_model(run) as model:
        options = model.stage.config.model
        inputs = model.stage.signature().sample(np.random.default_rng(0))
        expected = Reconstruction(options, 3).run(model, inputs, 2)
    with tf.Graph().as_default() as graph, tf.Session() as session, model_scope(0):
        tensors = {name: tf.constant(value) for name, value in inputs.items()}
        outputs = Reconstruction(options, 3).signature(2).build(tensors, Context(portable=True))
        assign(session, {v.op.name: v for v in tf.global_variables()}, open_weights(run))
        found = session.run(outputs)
    assert not {"Cholesky", "MaxPool3D"} & {op.type for op in graph.get_operations()}
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-4)


@pytest.mark.slow
def test_an_originals_checkpoint_in_the_old_layout_warm_starts(run, tmp_path):
    weights = dict(open_weights(run).model(True))
    old = {name: value for name, value in weights.items() if "moving_stddev" not in name}
    for name in [name for name in old if "/renorm_" in name]:
        old[name], old[f"{name}_weight"] = old[name] / 4, np.float32(0.25)
    with tf.Graph().as_default(), tf.Session() as session:
        saver = tf.train.Saver({name: tf.Variable(value) for name, value in old.items()})
        session.run(tf.global_variables_initializer())
        prefix = saver.save(session, str(tmp_path / "nyu.ckpt"), write_meta_graph=False)
    still = ("--set", "optimizer.learning_rate=0", "--set", "model.norm_decay=1", "--steps", 1)
    graphkit(
        "train",
        "--stage",
        "stage2",
        *SHORT,
        *still,
        "--init-from",
        prefix,
        "--run-dir",
        tmp_path / "new",
    )
    loaded = open_weights(tmp_path / "new")
    for name, value in weights.items():
        np.testing.assert_allclose(loaded[name], value, atol=1e-5, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "unit"),
    [
        ("data/tum_rgbd/rgbd_dataset_freiburg3_cabinet_keyframes", None),
        ("data/kitti_raw", 10),
        ("reference/deepv2d-nyu/tiny.tfrecords", None),
    ],
)
def test_real_samples_train(shared, tmp_path, path, unit):
    arguments = ("--data", shared / path, "--init-from", "none", "--run-dir", tmp_path)
    graphkit("train", "--stage", "stage2", *SHORT, *arguments, "--steps", 40)
    errors = [line["depth"] for line in logged(tmp_path)]
    assert np.mean(errors[-8:]) < 0.9 * np.mean(errors[:8])
    assert (
        yaml.safe_load((tmp_path / "config.yaml").read_text())["model"]["metres_per_unit"] == unit
    )
