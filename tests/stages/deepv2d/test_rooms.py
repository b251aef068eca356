"""The preset `rooms`: its synthetic data, its network, and the weights that ship."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import yaml

import graphkit as library
from graphkit import Settings
from graphkit.config import with_settings
from graphkit.graph.build import build_graph
from graphkit.stage.settings import make_stage
from graphkit.stages.deepv2d.data.reprojection import back_project, differences
from graphkit.stages.deepv2d.evaluation.clips import clip_inputs
from graphkit.stages.deepv2d.geometry.sampling import sample, sample_nearest
from graphkit.stages.deepv2d.synthetic.cluttered import ClutteredClips
from graphkit.stages.deepv2d.synthetic.rendering import render
from graphkit.stages.deepv2d.synthetic.scenes import Shape, Solid, random_scene
from graphkit.testing import check_stage
from graphkit.weights.locate import locate, shipped_weights
from graphkit.weights.reader import open_weights
from support import deepv2d
from support.cli import graphkit, logged, sets, stored, train
from support.gpus import float32_products

SMALL = ["model.height=48", "model.width=64", "validation.examples=1"]
SMALL_FLAGS = [word for setting in SMALL for word in ("--set", setting)]


@pytest.mark.parametrize(
    ("shape", "radius"),
    [
        (Shape.BOX, lambda p: np.abs(p).max(-1)),
        (Shape.ELLIPSOID, lambda p: np.linalg.norm(p, axis=-1)),
        (Shape.CYLINDER, lambda p: np.maximum(np.hypot(p[..., 0], p[..., 2]), np.abs(p[..., 1]))),
    ],
)
def test_every_pixel_lies_on_the_solid_or_on_the_wall_behind(shape, radius):
    """The middle ray runs exactly along the room's faces."""
    scene, intrinsics = (
        random_scene(np.random.default_rng(2), np.ones(2)),
        np.array([40, 40, 16, 12]),
    )
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    solid = Solid(shape, np.array([0.1, 0, 2]), np.array([0.3, 0.2, 0.4]), turn)
    walls = Solid(Shape.BOX, np.zeros(3), np.full(3, 5.0), np.eye(3))
    light, depth = render(replace(scene, solids=[walls, solid]), np.eye(4), intrinsics, (24, 32))
    on_solid = ~np.isclose(depth, 5)
    local = (back_project(depth, intrinsics)[on_solid] - solid.centre) @ turn / solid.half_size
    assert on_solid.sum() > 60 and np.isfinite(light).all()
    np.testing.assert_allclose(radius(local), 1, atol=1e-3)
    assert depth[12, 16] < 2


def test_a_clips_poses_and_depth_line_its_frames_up():
    clips = ClutteredClips(deepv2d.config(preset="rooms"), training=True)
    aligned, unaligned = np.transpose(
        [
            [
                np.nanmean(differences(clip, poses))
                for poses in (clip.relative_poses(), np.linalg.inv(clip.relative_poses()))
            ]
            for clip in map(clips.clip, range(6))
        ]
    )
    assert aligned.mean() < 0.5 * unaligned.mean()
    held_out = ClutteredClips(clips.config, training=False)
    assert np.array_equal(clips.clip(1).images, clips.clip(1).images)
    assert not np.array_equal(clips.clip(1).depth, held_out.clip(1).depth)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_quick_lookup_is_the_exact_one_at_the_nearest_third_of_a_pixel(session, on_gpu):
    rng = np.random.default_rng(0)
    maps, pixels = (
        tf.constant(rng.normal(size=(2, 5, 7, 3)), tf.float32),
        rng.uniform(0, 3.8, (2, 2, 40)),
    )
    quick = sample_nearest(maps, tf.constant(pixels, tf.float32), on_gpu)
    exact = sample(maps, tf.constant(np.rint(3 * pixels) / 3, tf.float32))
    for pair in session.run(
        [[quick, exact], [tf.gradients(y * y, maps)[0] for y in (quick, exact)]]
    ):
        np.testing.assert_allclose(*pair, atol=1e-4)


def test_the_weights_are_small_and_are_the_presets_whole_run():
    file, preset = shipped_weights()["rooms"], library.Settings("rooms").resolve("stage2")
    record = open_weights(file).record
    assert (
        file.stat().st_size < 10e6 and record.parent is None and record.step == preset.train.steps
    )
    stored_config = library.Settings(values={"train.batch_size": None}).resolve(
        "stage2", record.config
    )
    as_it_was = {"data.split_block": "tail", "validation.sample": "even"}
    assert stored_config == with_settings(preset, as_it_was) and not preset.data.paths


def test_depth_comes_from_matching_and_follows_the_poses_scale():
    with library.load_model("rooms") as model:
        clips, signature = model.stage.evaluation_data(), model.stage.signature()
        errors = []
        for clip in map(clips.clip, range(6)):
            inputs = clip_inputs(clip, 1)
            swapped = inputs | {"poses": inputs["poses"][[0, 2, 1]]}
            depth, misled = (model.run(signature, given)["depth"] for given in (inputs, swapped))
            errors.append(
                [np.abs(d / clip.depth - 1).mean() for d in (depth, np.median(clip.depth), misled)]
            )
        found, constant, misled = np.mean(errors, 0)
        assert found < 0.5 * min(constant, misled)
        np.testing.assert_allclose(
            model.run(signature, clip_inputs(clip, 7))["depth"], 7 * depth, rtol=1e-3
        )


@pytest.mark.slow
def test_the_name_yields_only_to_a_checkpoint_of_the_users(tmp_path, monkeypatch, trained_run):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rooms").mkdir()
    assert locate(Path("rooms")) == shipped_weights()["rooms"]
    (tmp_path / "rooms/checkpoints").symlink_to(trained_run("stage2") / "checkpoints")
    assert locate(Path("rooms")) == Path("rooms/checkpoints/model.ckpt-2")


@pytest.mark.slow
def test_starting_from_the_weights_takes_their_preset_and_resumes(tmp_path, room):
    data, run = deepv2d.write_plain(tmp_path / "data", *room), tmp_path / "run"
    flags = ["--data", data, *SMALL_FLAGS, *sets(optimizer__learning_rate=0)]
    train("stage2", run, "--init-from", "rooms", "--steps", 1, *flags)
    assert yaml.safe_load((run / "config.yaml").read_text())["preset"] == "rooms"
    train("stage2", run, "--preset", "rooms", "--steps", 2, *flags)
    ours, shipped = stored(run), open_weights(Path("rooms"))
    assert ours["global_step"] == 2 and all((ours[name] == shipped[name]).all() for name in shipped)


def test_the_global_mode_is_refused(tmp_path):
    flags = sets(preset="rooms", inference__mode="global")
    assert "--sequence" in train("stage2", tmp_path, *flags, status=2).stderr


def test_the_mode_selects_a_stage_that_has_only_its_own_keys(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("loss: {flow_weight: 2, slope_weight: 3}")
    settings = Settings(files=[file], overrides=["model.stereo.mode=similarity"])
    config = settings.resolve("stage2")
    assert type(make_stage(config)).__name__ == "Similarity" and config.stage == "stage2"
    assert config.loss.model_dump() == {
        "depth_weight": 1,
        "slope_weight": 3,
        "matching_weight": 0.05,
    }
    assert settings.resolve_earlier(config) is None
    assert settings.unused_setting_warnings(config) == [
        "Setting loss.flow_weight has no effect, because model.stereo.mode is similarity."
    ]
    published = Settings(files=[file])
    (warning,) = published.unused_setting_warnings(published.resolve("stage2"))
    assert "loss.slope_weight has no effect" in warning


@pytest.mark.slow
def test_a_run_of_one_network_is_not_resumed_as_the_other(tmp_path, trained_run):
    run = shutil.copytree(trained_run("stage2"), tmp_path / "run")
    said = train("stage2", run, "--preset", "rooms", "--steps", 3, status=2).stderr
    assert "model.stereo.mode: avg -> similarity" in said


def test_on_a_gpu_only_the_similarities_are_float32_products():
    config = deepv2d.config(*SMALL, "devices.gpus=1", preset="rooms")
    products = float32_products(build_graph(make_stage(config)).update.gradient_norm)
    assert len(products) == 3  # one, and its two gradients


@pytest.mark.slow
@pytest.mark.grappler
def test_the_recipe_learns(tmp_path):
    train(
        "stage2",
        tmp_path,
        "--preset",
        "rooms",
        "--steps",
        200,
        "--log-every",
        1,
        *sets(model__height=96, model__width=128, validation__examples=1),
    )
    losses = [line["depth"] for line in logged(tmp_path)]
    assert np.mean(losses[-40:]) < 0.7 * np.mean(losses[:10])


@pytest.mark.slow
def test_a_resume_is_exact_with_towers():
    check_stage("stage2", library.Settings("rooms", overrides=SMALL))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["saved-model", "frozen", "onnx", "tflite"])
def test_the_network_exports(tmp_path, kind):
    flags = ["--format", kind, "--output", tmp_path / "depth", "--size", "48x64"]
    assert (
        "depth"
        in graphkit("export-ckpt", "rooms", *flags).stdout.partition("largest difference")[2]
    )
