"""A new learning rate scales the schedule's own rates, unless those are given too."""

import shutil

import pytest
import yaml

import graphkit as library
from graphkit import Settings
from support import toy
from support.cli import graphkit, logged, sets, train
from support.stages import TINY

RAMP = sets(optimizer__schedule="{kind: polynomial, end_rate: 0.01, every: 4}")
TENTH = sets(optimizer__learning_rate=0.005)


def rates(run):
    return [line["learning_rate"] for line in logged(run)]


def edit_rate(run):
    settings = yaml.safe_load((run / "config.yaml").read_text())
    settings["optimizer"]["learning_rate"] = 0.005
    (run / "config.yaml").write_text(yaml.safe_dump(settings))


@pytest.mark.parametrize("way", ["by its folder", "with --stage", "as a fork", "by an edit"])
def test_a_tenth_of_the_rate_gives_a_tenth_of_the_whole_schedule(tmp_path, way):
    run = later = tmp_path / "run"
    train(toy.LINEAR, run, "--steps", 2, *RAMP)
    given = {"with --stage": ["--stage", toy.LINEAR], "as a fork": ["--fork", run]}.get(way, [])
    if way == "as a fork":
        later = tmp_path / "fork"
    if way == "by an edit":
        edit_rate(run)
    else:
        given += TENTH
    # Given twice, the rate must scale the schedule once.
    for steps in (3, 5):
        graphkit("train", "--run-dir", later, "--steps", steps, *given)
    assert rates(later) == pytest.approx([0.05, 0.04, 0.003, 0.002, 0.001])


def test_a_rate_that_is_given_too_stays(tmp_path):
    train(toy.LINEAR, tmp_path, "--steps", 2, *RAMP)
    given = sets(optimizer__schedule__end_rate=0.003)
    graphkit("train", "--run-dir", tmp_path, "--steps", 5, *TENTH, *given)
    assert rates(tmp_path)[2:] == pytest.approx([0.004, 0.0035, 0.003])


def test_a_table_of_rates_is_scaled(tmp_path):
    table = sets(optimizer__schedule="{kind: piecewise, rates: {1: 0.02, 3: 0.01}}")
    train(toy.LINEAR, tmp_path, "--steps", 2, *table)
    graphkit("train", "--run-dir", tmp_path, "--steps", 4, *TENTH)
    assert rates(tmp_path) == pytest.approx([0.05, 0.02, 0.002, 0.001])


def test_rpn_decays_from_a_rate_below_its_presets_end_rate(tmp_path):
    train("rpn", tmp_path, "--steps", 1, "--log-every", 1, *TINY["rpn"])
    graphkit("train", "--run-dir", tmp_path, "--steps", 3, *sets(optimizer__learning_rate=1e-5))
    assert 1e-5 > rates(tmp_path)[1] > rates(tmp_path)[2] > 0


def test_a_new_run_scales_its_presets_rates():
    usual = Settings(preset="kitti-lidar").resolve("odometry")
    halved = {"optimizer.learning_rate": usual.optimizer.learning_rate / 2}
    config = Settings(preset="kitti-lidar", values=halved).resolve("odometry")
    assert config.learning.epoch_rates == {50: 1e-5, 100: 2e-6, 135: 4e-7, 170: 5e-8}


def test_a_schedule_that_is_switched_off_follows_too(tmp_path):
    train(toy.LINEAR, tmp_path, "--steps", 1, *RAMP)
    fixed = [*TENTH, *sets(optimizer__schedule__kind="fixed")]
    assert "no effect" not in graphkit("train", "--run-dir", tmp_path, "--steps", 2, *fixed).stderr
    graphkit(
        "train", "--run-dir", tmp_path, "--steps", 3, *sets(optimizer__schedule__kind="polynomial")
    )
    assert rates(tmp_path) == pytest.approx([0.05, 0.005, 0.003])
    settings = Settings(overrides=["optimizer.learning_rate=1e-5", "optimizer.schedule.kind=fixed"])
    assert settings.unused_setting_warnings(settings.resolve("rpn")) == []


def test_a_table_that_went_to_zero_with_the_rate_must_be_given_again(tmp_path):
    train(
        toy.LINEAR,
        tmp_path,
        "--steps",
        1,
        *sets(optimizer__schedule="{kind: piecewise, rates: {1: 0.02}}"),
    )
    graphkit("train", "--run-dir", tmp_path, "--steps", 2, *sets(optimizer__learning_rate=0))
    said = graphkit("train", "--run-dir", tmp_path, "--steps", 3, *TENTH, status=2).stderr
    assert "optimizer.schedule.rates holds only zeros" in said and rates(tmp_path) == pytest.approx(
        [0.05, 0]
    )


def test_a_given_rate_stays_after_a_kill_before_the_next_checkpoint(tmp_path):
    run, killed = tmp_path / "run", tmp_path / "killed"
    train(toy.LINEAR, run, "--steps", 2, *RAMP)
    both = {"optimizer.learning_rate": 0.02, "optimizer.schedule.end_rate": 0.01, "train.steps": 5}
    for event in library.train(None, Settings(values=both), run):
        if isinstance(event, library.Stepped) and not killed.exists():
            shutil.copytree(run, killed)
    graphkit("train", "--run-dir", killed)
    assert rates(killed)[2:] == pytest.approx([0.015, 0.0125, 0.01])
