"""Resuming by the folder alone, changing course, and forking."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

import graphkit as library
from support import toy
from support.cli import (
    assert_same_run,
    contents,
    graphkit,
    graphkit_json,
    logged,
    sets,
    stored,
    train,
)
from support.stages import TINY

RELEASED = Path(__file__).parents[1] / "fixtures/format-1"


def resume(run, *arguments, status=0):
    return graphkit("train", "--run-dir", run, *arguments, status=status)


def rates(run):
    return [line["learning_rate"] for line in logged(run)]


def stop_at(step, *arguments):
    for event in library.train(*arguments):
        if isinstance(event, library.Stepped) and event.step == step:
            break


@pytest.mark.slow
def test_a_day_with_two_rpn_runs(tmp_path):
    fast, slow = tmp_path / "fast", tmp_path / "slow"
    for run, rate in ((fast, 0.004), (slow, 0.002)):
        course = sets(optimizer__learning_rate=rate, optimizer__schedule__kind="fixed")
        train("rpn", run, *TINY["rpn"], "--steps", 2, "--log-every", 1, *course)
    resume(fast, "--steps", 4)
    resume(fast, "--steps", 6, *sets(optimizer__learning_rate=1e-5))
    listed = graphkit_json("status", tmp_path)
    assert [(run["state"], run["step"]) for run in listed] == [("finished", 6), ("finished", 2)]
    assert "optimizer.learning_rate" in graphkit("compare", fast, slow).stdout
    assert graphkit_json("compare", fast, slow)["settings"] == {
        "train.steps": [6, 2],
        "optimizer.learning_rate": [1e-5, 0.002],
        "optimizer.schedule.end_rate": [2e-7, 4e-5],  # a fiftieth of the rate, as in the preset
    }
    assert [line["step"] for line in logged(fast)] == [1, 2, 3, 4, 5, 6]
    assert rates(fast) == pytest.approx([0.004] * 4 + [1e-5] * 2)
    change = {"step": 4, "key": "optimizer.learning_rate", "before": 0.004, "after": 1e-5}
    assert change in listed[0]["changes"]


def test_the_folder_alone_resumes_exactly_from_anywhere(tmp_path, monkeypatch):
    own = ["--towers", 2, "--accumulate", 2, "--seed", 3, *sets(shuffle=True, rows=7)]
    train(toy.NOISY, tmp_path / "whole", *own, "--steps", 5)
    train(toy.NOISY, tmp_path / "first", *own, "--steps", 2, *sets(validation__every=0))
    monkeypatch.chdir(shutil.move(tmp_path / "first", tmp_path / "moved"))
    assert "Warning" not in resume(".", "--steps", 5).stderr
    np.testing.assert_equal(stored(tmp_path / "moved"), stored(tmp_path / "whole"))


def test_new_rates_and_clipping_are_the_ones_applied(tmp_path):
    train(toy.LINEAR, tmp_path, "--steps", 2)
    resume(tmp_path, "--steps", 4, *sets(optimizer__learning_rate=0.01))
    resume(tmp_path, "--steps", 6, *sets(optimizer__clip_value=0.5))
    w, table = toy.W0.astype(float), np.zeros(5)
    for step in range(6):
        rate, limit = 0.05 if step < 2 else 0.01, np.inf if step < 4 else 0.5
        _, by_w, by_table = toy.numpy_gradients(w, table, step, 4)
        w = w - rate * by_w.clip(-limit, limit)
        table = table - 2 * rate * by_table.clip(-limit, limit)
    np.testing.assert_allclose(stored(tmp_path)["w"], w, rtol=1e-5)


def test_repeating_the_first_command_does_not_undo_a_change(tmp_path):
    train(toy.LINEAR, tmp_path, "--steps", 1)
    resume(tmp_path, "--steps", 2, *sets(optimizer__learning_rate=0.01))
    train(toy.LINEAR, tmp_path, "--steps", 3)
    assert rates(tmp_path) == pytest.approx([0.05, 0.01, 0.01])


def test_an_edit_of_the_runs_config_counts_as_a_change(tmp_path):
    train(toy.LINEAR, tmp_path, "--steps", 1)
    text = (tmp_path / "config.yaml").read_text()
    edited = text.replace("rate: 0.05", "rate: 2e-2  # calmer").replace("steps: 1\n", "steps: 2\n")
    (tmp_path / "config.yaml").write_text(edited.replace("2e-2", "fast"))
    assert "config.yaml: optimizer.learning_rate" in resume(tmp_path, status=2).stderr
    (tmp_path / "config.yaml").write_text(edited, encoding="utf-8-sig", newline="\r\n")
    assert "changes from 0.05 to 0.02" in resume(tmp_path).stderr
    settings = yaml.safe_load((tmp_path / "config.yaml").read_text())
    settings["optimizer"]["learning_rate"], settings["train"]["steps"] = 0.01, 3
    (tmp_path / "config.yaml").write_text(yaml.dump(settings))  # which loses the comment on top
    resume(tmp_path)
    assert rates(tmp_path) == pytest.approx([0.05, 0.02, 0.01])


def test_an_edit_that_the_first_command_replaces_is_named(tmp_path):
    train(toy.LINEAR, tmp_path, "--steps", 1)
    assert "config.yaml" not in train(toy.LINEAR, tmp_path, "--steps", 2).stderr
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("rate: 0.05", "rate: 0.001"))
    assert "had optimizer.learning_rate=0.001," in train(toy.LINEAR, tmp_path, "--steps", 3).stderr


def test_a_run_out_of_patience_is_told_what_lets_it_go_on(tmp_path):
    run, fork, lower = tmp_path / "run", tmp_path / "fork", sets(optimizer__learning_rate=0.001)
    train(toy.LINEAR, run, "--steps", 30, *sets(validation__every=1, validation__patience=1))
    said = resume(run, *lower).stderr
    assert "validation.patience=null" in said and "--steps" not in said
    assert "patience=null" in resume(fork, "--fork", run, *lower, status=2).stderr
    assert not fork.exists()
    resume(fork, "--fork", run, *lower, *sets(validation__patience="null"))
    assert logged(fork)[-1]["step"] == 30


@pytest.mark.parametrize(
    ("schedule", "new", "said"),
    [
        ("{kind: polynomial, end_rate: 0.01}", 1e-5, "above optimizer.learning_rate"),
        ("{kind: piecewise, rates: {1: 0.001}}", 0.02, "The rate is still 0.001"),
    ],
)
def test_a_schedule_that_overrides_the_new_rate_is_pointed_out(tmp_path, schedule, new, said):
    train(toy.LINEAR, tmp_path, "--steps", 2, *sets(optimizer__schedule=schedule))
    both = sets(optimizer__learning_rate=new, optimizer__schedule=schedule)
    assert said in resume(tmp_path, "--steps", 3, *both).stderr


def test_what_cannot_be_done_changes_nothing(tmp_path):
    run = tmp_path / "run"
    assert "no run to resume" in resume(run, status=2).stderr and not run.exists()
    assert "--stage" in graphkit("train", status=2).stderr
    train(toy.LINEAR, run, "--steps", 2)
    before = contents(run)
    assert "sgd -> adam" in resume(run, *sets(optimizer__name="adam"), status=2).stderr
    assert "Leave out --preset" in resume(run, "--preset", "large", status=2).stderr
    assert "larger --steps" in resume(run, *sets(optimizer__learning_rate=0.01)).stderr
    assert contents(run) == before


def test_the_batch_is_divided_anew_for_other_devices(tmp_path):
    train(toy.LINEAR, tmp_path / "whole", "--steps", 4)
    run = tmp_path / "run"
    train(toy.LINEAR, run, "--steps", 1, "--batch-size", 1, "--accumulate", 4)
    assert "4 towers" in resume(run, "--steps", 2, "--towers", 4, "--accumulate", 1).stderr
    said = resume(run, "--steps", 3, "--num-gpus", 2, "--dry-run").stderr
    assert "2 towers, one per GPU" in said and "for another machine" in said
    assert "2 micro-batches" in resume(run, "--steps", 4, "--towers", 1, "--batch-size", 2).stderr
    np.testing.assert_allclose(stored(run)["w"], stored(tmp_path / "whole")["w"], rtol=1e-5)


def test_a_run_stopped_in_its_earlier_stage_resumes_by_its_folder(tmp_path):
    own = ["rows=6", "train.steps=2", "stages.Linear.train.steps=4", "stages.Linear.seed=5"]
    list(library.train(toy.LATER, library.Settings(overrides=own), tmp_path / "whole"))
    stop_at(3, toy.LATER, library.Settings(overrides=own), tmp_path / "run")
    (status,) = graphkit_json("status", tmp_path / "run")
    assert (status["state"], status["step"], status["detail"]) == ("stopped", 3, "before Later")
    resume(tmp_path / "run")
    for part in ("", "Linear"):
        assert_same_run(tmp_path / "whole" / part, tmp_path / "run" / part)


def test_a_run_of_the_release_resumes_by_its_folder(tmp_path):
    run = Path(shutil.copytree(RELEASED / "run", tmp_path / "run"))
    resume(run, "--steps", 4)
    shutil.copy(RELEASED / "uninterrupted.jsonl", tmp_path / "metrics.jsonl")
    losses = [[line["loss"] for line in logged(folder)] for folder in (run, tmp_path)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("source", ["", "checkpoints/model.ckpt-4"])
def test_a_fork_goes_on_as_its_origin_would_and_leaves_that_alone(tmp_path, source):
    origin, fork, whole = (tmp_path / name for name in ("origin", "fork", "whole"))
    for run, steps in ((origin, 5), (whole, 7)):
        train(toy.CARRIED, run, "--steps", steps, "--save-every", 1, *sets(validation__every=1))
    before = contents(origin)
    resume(fork, "--fork", origin / source, "--steps", 6)
    assert contents(origin) == before
    resume(fork, "--fork", origin / source, "--steps", 7)
    other = origin / "checkpoints/model.ckpt-3"
    assert "another run" in resume(fork, "--fork", other, "--steps", 8, status=2).stderr
    shutil.rmtree(origin)
    assert_same_run(fork, whole)
    assert graphkit_json("evaluate", fork, "--best") == graphkit_json("evaluate", whole, "--best")
    assert graphkit_json("status", fork)[0]["forked_from"].startswith(str(origin))


def test_a_fork_needs_a_run_a_new_folder_and_steps_to_take(tmp_path):
    origin, other, new = (tmp_path / name for name in ("origin", "other", "new"))
    for run in (origin, other):
        train(toy.LINEAR, run, "--steps", 1)
    weights = RELEASED / "exports/weights.npz"
    assert "--init-from" in resume(new, "--fork", weights, status=2).stderr
    assert "larger --steps" in resume(new, "--fork", origin, status=2).stderr
    assert "another run" in resume(other, "--fork", origin, "--steps", 2, status=2).stderr
    assert "rows" in resume(new, "--fork", origin, "--steps", 2, *sets(rows=6), status=2).stderr
    assert not new.exists()


def test_the_console_says_what_it_averages(tmp_path):
    last = [ln for ln in train(toy.LINEAR, tmp_path).stderr.splitlines() if "step 5/5" in ln][-1]
    mean = np.mean([line["loss"] for line in logged(tmp_path)[1:]])
    assert f"mean of 4 steps:  loss {mean:.3g}" in last
