"""A setting takes effect, or the user is told why it does not."""

from pathlib import Path

import pytest

from graphkit import Settings
from graphkit.config.resolve import preset_names
from graphkit.runs.folder import config_text
from graphkit.stage.names import BUILT_IN
from graphkit.stage.registry import config_class
from graphkit.stage.stored_settings import config_for
from graphkit.weights.record import Record
from support import toy
from support.cli import sets, train


def warnings(stage, *overrides, **others):
    settings = Settings(overrides=overrides, **others)
    return settings.unused_setting_warnings(settings.resolve(stage))


@pytest.mark.parametrize(
    ("stage", "unused", "remedy"),
    [
        ("rpn", "optimizer.schedule.rates={5: 0.1}", "optimizer.schedule.kind=piecewise"),
        ("rpn", "optimizer.schedule.factor=0.5", "optimizer.schedule.kind=exponential"),
        ("rpn", "optimizer.momentum=0.9", "optimizer.name=rmsprop"),
        ("rpn", "optimizer.l2=0.1", "optimizer.name=ftrl"),
        ("rpn", "loss.overlap_cutoff=0.5", "loss.overlap=true"),
        ("rpn", "init.exclude=[fc*]", "init.source=old"),
        ("rpn", "devices.wait_seconds=5", "devices.workers=[a:1, b:1]"),
        ("stage2", "optimizer.momentum=0.5", "optimizer.name=momentum"),
        ("stage2", "loss.estimated_intrinsics=true", "model.motion.calibrated=false"),
        ("deeplab", "data.ignore_label=0", "data.paths=[mine]"),
        ("crf-finetune", "crf.superpixel_size=8", "crf.kind=crfSP"),
        ("odometry", "model.initializer_steps=2", "model.initializer=true"),
        ("odometry", "data.sequences=[00]", "data.paths=[mine]"),
    ],
)
def test_a_key_without_effect_is_named_until_it_has_one(stage, unused, remedy):
    (warning,) = warnings(stage, unused)
    assert f"Setting {unused.partition('=')[0]} has no effect, because" in warning
    assert warnings(stage, unused, remedy) == []


@pytest.mark.parametrize(
    ("stage", "winner", "loser"),
    [
        ("rpn", "train.batch_size=8", "train.batch_per_tower=2"),
        ("rpn", "optimizer.schedule.every=9", "optimizer.schedule.epochs=2"),
        ("odometry", "learning.epoch_rates={2: 0.1}", "optimizer.schedule.warmup_steps=5"),
        ("crf-finetune", "init.source=old", "model.weight_decay=0.1"),
        ("crf-finetune", "crf.kind=none", "crf.iterations=3"),
    ],
)
def test_a_key_that_another_overrules_is_named(stage, winner, loser):
    assert warnings(stage, winner) == warnings(stage, loser) == []
    (warning,) = warnings(stage, winner, loser)
    assert loser.partition("=")[0] in warning


def test_a_key_for_either_of_two_stages_in_one_run_has_an_effect():
    assert warnings("stage2", "model.stereo.planes=32", "recipe.motion_rate=1") == []
    assert "model.stereo.planes" in warnings("stage1", "model.stereo.planes=32")[0]
    assert "optimizer.decay" in warnings("stage2", "stages.stage1.optimizer.decay=0.5")[0]


@pytest.mark.parametrize("stage", BUILT_IN)
def test_presets_and_a_runs_own_config_file_warn_of_nothing_until_edited(stage, tmp_path):
    file = tmp_path / "config.yaml"
    for preset in preset_names(config_class(stage)):
        assert warnings(stage, preset=preset) == []
        config = Settings(preset).resolve(stage)
        file.write_text(config_text(config))
        assert warnings(stage, files=[file]) == []
        file.write_text(config_text(config).replace("l1: 0.0", "l1: 0.5"))
        assert len(warnings(stage, files=[file])) == 1


def test_train_shows_the_warning_and_goes_on(tmp_path):
    for flags in (["--dry-run"], []):
        said = train(toy.LINEAR, tmp_path, *flags, *sets(optimizer__momentum=0.5)).stderr
        assert "Setting optimizer.momentum has no effect, because the optimiser is sgd" in said


@pytest.mark.parametrize(
    "settings",
    [
        Settings(values={"train.steps": 7}),
        Settings(overrides=["train.steps=7"]),
        Settings(overrides=["train={steps: 7}"]),
    ],
)
def test_steps_on_the_command_line_are_the_named_stages_alone(settings):
    config = settings.resolve("stage2")
    assert (config.train.steps, settings.resolve_earlier(config).train.steps) == (7, 800)


def on_checkpoint(trained, stage=None, **settings):
    record = Record(step=1, config=trained.model_dump(mode="json"), roles={})
    return config_for(Path("run"), record, stage, Settings(**settings))


@pytest.mark.parametrize("stage", BUILT_IN)
def test_naming_a_checkpoints_own_preset_changes_nothing(stage, tmp_path):
    for preset in preset_names(config_class(stage)):
        trained = Settings(preset, overrides=["seed=5", "train.steps=3"]).resolve(stage)
        (tmp_path / "a.yaml").write_text(f"preset: {preset}")
        assert on_checkpoint(trained, preset=preset) == (trained, [])
        assert on_checkpoint(trained, stage, files=[tmp_path / "a.yaml"]) == (trained, [])


def test_another_preset_changes_what_it_differs_in_and_says_so():
    trained = Settings("nyu", overrides=["model.metres_per_unit=10"]).resolve("stage2")
    config, (warning,) = on_checkpoint(trained, preset="scannet")
    expected = Settings("scannet", overrides=["model.metres_per_unit=10"]).resolve("stage2")
    assert config == expected
    assert "inference.iterations from 8 to 5" in warning and "metres_per_unit" not in warning


def test_another_stage_of_the_family_keeps_the_stored_settings_and_a_stranger_says_it_cannot():
    trained = Settings("nyu", overrides=["model.metres_per_unit=10"]).resolve("stage2")
    config, said = on_checkpoint(trained, "stage1")
    assert (config.stage, config.model, said) == ("stage1", trained.model, [])
    assert "none of its stored settings" in on_checkpoint(trained, "rpn")[1][0]


def test_a_key_typed_for_a_checkpoint_that_cannot_use_it_is_named():
    trained = Settings(overrides=["crf.theta_beta=3"]).resolve("deeplab")
    _, said = on_checkpoint(trained, overrides=["crf.iterations=3"])
    assert said == ["Setting crf.iterations has no effect, because only crf-finetune has a CRF."]
