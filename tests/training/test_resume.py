"""Checkpoints, resuming and warm starts."""

import json
import shlex
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import graphkit as library
from graphkit.weights.locate import saved_steps
from graphkit.weights.reader import open_weights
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

EVERYTHING = [
    "shuffle=true",
    "train.steps=9",
    "train.accumulate=2",
    "devices.towers=2",
    "optimizer.name=adam",
    "optimizer.clip_norm=1",
    "optimizer.average_decay=0.9",
    "optimizer.schedule.kind=polynomial",
    "validation.every=3",
    "checkpoints.every=2",
]
AS_FLAGS = [word for override in EVERYTHING for word in ("--set", override)]


def train_until(stage, run_dir, last, overrides=EVERYTHING):
    stop = threading.Event()
    settings = library.Settings(overrides=overrides)
    for event in library.train(stage, settings, run_dir, stop=stop.is_set):
        if isinstance(event, library.Stepped) and event.step == last:
            stop.set()
    return event


@pytest.mark.parametrize("stage", [toy.NOISY, toy.CARRIED], ids=["noisy", "carried"])
def test_a_run_stopped_moved_and_damaged_ends_as_one_left_alone(tmp_path, stage):
    train(stage, tmp_path / "whole", *AS_FLAGS)
    assert train_until(stage, tmp_path / "first", 5).reason == "interrupted"
    moved = (tmp_path / "first").rename(tmp_path / "r\u00e9sum\u00e9 [1]?")
    assert train_until(stage, moved, 7).step == 7
    data = moved / "checkpoints/model.ckpt-7.data-00000-of-00001"
    data.write_bytes(bytes(byte ^ 1 for byte in data.read_bytes()))
    with (moved / "metrics.jsonl").open("a") as log:
        log.write('{"step": 8, "spl')

    result = train(stage, moved, *AS_FLAGS, "--input", "queue")
    assert f"{data} is damaged" in result.stderr and "using step 6" in result.stderr
    assert (moved / "checkpoints/damaged" / data.name).exists()
    assert_same_run(tmp_path / "whole", moved)


def test_a_resume_with_other_towers_sees_the_same_examples(tmp_path):
    train(toy.LINEAR, tmp_path / "whole", "--steps", 8, *sets(shuffle=True))
    train(toy.LINEAR, tmp_path / "run", "--steps", 3, *sets(shuffle=True))
    result = train(
        toy.LINEAR,
        tmp_path / "run",
        "--steps",
        8,
        "--towers",
        2,
        "--accumulate",
        2,
        *sets(shuffle=True),
    )
    assert "1 per tower x 2 towers x 2 micro-batches = 4 per update" in result.stderr
    np.testing.assert_allclose(
        stored(tmp_path / "run")["w"], stored(tmp_path / "whole")["w"], atol=1e-6
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(toy.LINEAR, folder, *sets(optimizer__schedule__kind="polynomial"))
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "copy"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (sets(rows=6), "rows: 5 -> 6"),
        (["--seed", 3], "seed: 0 -> 3"),
        (["--batch-size", 8], "Use --batch-size 4"),
        (["--accumulate", 3], "do not divide"),
        (["--init-from", "elsewhere"], "init.source: none -> elsewhere"),
    ],
)
def test_a_resume_with_other_settings_is_refused_and_changes_nothing(run, arguments, message):
    before = contents(run)
    result = train(toy.LINEAR, run, "--config", run / "config.yaml", *arguments, status=2)
    assert message in result.stderr
    assert contents(run) == before


def test_a_finished_run_says_so_and_goes_on_only_with_more_steps(run, finished):
    again = ["--config", run / "config.yaml"]
    assert "already finished" in train(toy.LINEAR, run, *again).stdout
    assert "from 5 to 7 steps" in train(toy.LINEAR, run, *again, "--steps", 7).stderr
    assert [line["step"] for line in logged(run)] == [1, 2, 3, 4, 5, 6, 7]
    assert saved_steps(finished / "checkpoints") == [5]  # the copy did not reach back
    assert tf.train.latest_checkpoint(str(run / "checkpoints")).endswith(
        "copy/checkpoints/model.ckpt-7"
    )


def test_a_run_with_no_sound_checkpoint_is_left_as_it_is(run):
    (run / "checkpoints/model.ckpt-5.index").write_bytes(b"")
    before = contents(run)
    result = train(toy.LINEAR, run, "--config", run / "config.yaml", status=2)
    assert "No older checkpoint" in result.stderr and contents(run) == before


def test_pruning_keeps_the_newest_and_the_best_and_nothing_foreign_is_touched(tmp_path):
    # As a pattern, `g?` would match the neighbour, whose checkpoints are of pruned steps.
    run, neighbour = tmp_path / "g?", tmp_path / "g1"
    train(toy.LINEAR, neighbour, "--save-every", 1)
    theirs = contents(neighbour)
    names = ("model.ckpt-0.index", "model.ckpt-99.index", "model.ckpt-2.txt", "vgg.ckpt-2.json")
    foreign = {name: name.encode() for name in names}
    (run / "checkpoints").mkdir(parents=True)
    for name, content in foreign.items():
        (run / "checkpoints" / name).write_bytes(content)
    # A rate this high diverges, so the first validation stays the best.
    options = sets(checkpoints__keep=2, validation__every=1, optimizer__learning_rate=3)
    train(toy.LINEAR, run, "--save-every", 1, *options)
    losses = [line["loss"] for line in logged(run, "val")]
    assert np.argmin(losses) == 0
    parts = ("index", "data-00000-of-00001", "json")
    own = {f"model.ckpt-{step}.{part}" for step in (1, 4, 5) for part in parts}
    left = contents(run / "checkpoints")
    assert left.keys() == own | {"checkpoint", *foreign}
    assert foreign.items() <= left.items() and contents(neighbour) == theirs
    assert graphkit_json("evaluate", run, "--best")["metrics"]["loss"] == losses[0]
    assert graphkit_json("evaluate", run)["metrics"]["loss"] == losses[-1]


def test_keeping_all_and_stopping_early(tmp_path):
    options = sets(
        checkpoints__keep="all",
        validation__every=2,
        validation__patience=3,
        optimizer__learning_rate=3,
    )
    result = train(toy.LINEAR, tmp_path, "--steps", 50, "--save-every", 1, *options)
    assert "stopped early at step 8" in result.stdout
    assert saved_steps(tmp_path / "checkpoints") == list(range(1, 9))


def test_evaluation_uses_the_average_unless_told_not_to(tmp_path):
    train(toy.LINEAR, tmp_path, *sets(optimizer__average_decay=0.9))
    saved = stored(tmp_path)
    for flag, suffix in (("--ema", "/ExponentialMovingAverage"), ("--no-ema", "")):
        loss, *_ = toy.numpy_gradients(
            saved["w" + suffix], saved["head/table" + suffix], 0, toy.COUNT
        )
        assert graphkit_json("evaluate", tmp_path, flag)["metrics"]["loss"] == pytest.approx(
            loss, 1e-5
        )


def test_a_warm_start_takes_weights_only_and_refuses_other_shapes_unless_waived(finished, tmp_path):
    arguments = ["--init-from", finished, *sets(rows=9, optimizer__learning_rate=0)]
    refused = train(toy.NOISY, tmp_path / "new", *arguments, status=2)
    assert "head/table is [5], not [9]" in refused.stderr
    assert "init.exclude=[head/*]" in refused.stderr

    planned = train(toy.NOISY, tmp_path / "dry", *arguments, "--dry-run").stdout
    assert "rows: 9" in planned and "[5] -> [9]" in planned and "norm/gamma" in planned
    assert not (tmp_path / "dry").exists()

    train(toy.NOISY, tmp_path / "new", "--steps", 1, *arguments, *sets(init__exclude="[head/*]"))
    saved = stored(tmp_path / "new")
    assert saved["w"].tobytes() == stored(finished)["w"].tobytes()
    assert saved["global_step"] == 1 and not saved["head/table"].any()
    record = json.loads((tmp_path / "new/checkpoints/model.ckpt-1.json").read_text())
    assert record["parent"].endswith("model.ckpt-5")


def test_a_warm_start_that_matches_nothing_suggests_the_rename(tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        tf.get_variable("old/w", [3])
        session.run(tf.global_variables_initializer())
        prefix = tf.train.Saver().save(session, str(tmp_path / "theirs"))
    result = train(toy.LINEAR, tmp_path / "run", "--init-from", prefix, status=2)
    assert "It has old/w for w" in result.stderr
    assert "Add --stage" in graphkit("evaluate", prefix, status=2).stderr


def test_a_newer_format_is_refused_rather_than_taken_for_damage(run):
    record = run / "checkpoints/model.ckpt-5.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    assert "Upgrade graphkit" in train(toy.LINEAR, run, status=2).stderr
    assert record.exists()


@pytest.mark.parametrize(("rows", "status"), [(9, 0), (40, 2)])
def test_a_warm_start_of_little_gives_the_share_and_of_next_to_nothing_is_refused(
    tmp_path, rows, status
):
    np.savez(tmp_path / "old.npz", w=np.ones(3, "f"))
    start = ["--init-from", tmp_path / "old.npz", "--steps", 1, *sets(rows=rows)]
    said = train(toy.LINEAR, tmp_path / "a", *start, status=status).stderr
    assert f"only {3 / (3 + rows):.0%} of the model's values, in 1 of 2 variables" in said
    train(toy.LINEAR, tmp_path / "b", *start, *sets(init__exclude="[head/*]"))


def test_a_warm_start_that_misses_a_twin_is_refused_with_a_rename_that_works(tmp_path):
    np.savez(tmp_path / "old.npz", **{"w": np.ones(3, "f"), "top/table": np.full(9, 7, "f")})
    arguments = ["--steps", 1, *sets(rows=9, optimizer__learning_rate=0)]
    start = ["--init-from", tmp_path / "old.npz", *arguments]
    said = train(toy.LINEAR, tmp_path / "a", *start, status=2).stderr
    assert "lacks head/table (top/table is unused)" in said and "init.exclude=[head/*]" in said

    command = shlex.split(said.partition("result of: graphkit")[2].partition("renamed.h5")[0])
    graphkit(*command, tmp_path / "new.h5")
    said = train(toy.LINEAR, tmp_path / "b", "--init-from", tmp_path / "new.h5", *arguments).stderr
    assert "Warning" not in said and (stored(tmp_path / "b")["head/table"] == 7).all()

    waived = ["--init-from", tmp_path / "old.npz", *sets(init__exclude="[head/*]")]
    assert "Warning" not in train(toy.LINEAR, tmp_path / "c", *waived, *arguments).stderr


@pytest.mark.parametrize(
    ("setting", "said"),
    [("batch_size: 8", "train.batch_size = 8"), ("batch_size:\n  batch_per_tower: 6", "tower = 6")],
)
def test_a_resume_says_that_it_keeps_its_batch(tmp_path, setting, said):
    train(toy.LINEAR, tmp_path / "run", "--steps", 1)
    (tmp_path / "mine.yaml").write_text(f"train:\n  {setting}")
    result = train(toy.LINEAR, tmp_path / "run", "--config", tmp_path / "mine.yaml")
    (warning,) = [line for line in result.stderr.splitlines() if line.startswith("Warning")]
    assert said in warning and "keeps the run's 4" in warning


def write_validation(folder, offset):
    folder.mkdir(exist_ok=True)
    (folder / "offset.txt").write_text(str(offset))
    return folder


@pytest.mark.parametrize("change", ["moved", "other folder", "edited", "fewer examples"])
@pytest.mark.parametrize("has_digest", [True, False], ids=["new record", "early 0.1.0"])
def test_the_best_score_is_kept_only_for_the_same_validation(tmp_path, change, has_digest):
    run, val = tmp_path / "run", write_validation(tmp_path / "val", 0)
    options = ["--save-every", 1, *sets(validation__every=1, checkpoints__keep=1)]
    options += sets(optimizer__learning_rate=3)  # which diverges: the first score is the best
    train(toy.SHIFTED, run, "--steps", 2, "--val-data", val, *options)
    if not has_digest:
        record = run / "checkpoints/model.ckpt-2.json"
        as_then = {"validation": None, "val_checksum": None}
        record.write_text(json.dumps(json.loads(record.read_text()) | as_then))
    if change == "moved":
        val = val.rename(tmp_path / "elsewhere")
    elif change == "fewer examples":
        options += sets(validation__examples=5)
    else:
        val = write_validation(val if change == "edited" else tmp_path / "other", 100)
    said = train(toy.SHIFTED, run, "--steps", 4, "--val-data", val, *options).stderr

    # An old record has only the paths to go by.
    restarts = change != ("moved" if has_digest else "edited")
    best, scores = open_weights(run).record.best, [line["loss"] for line in logged(run, "val")]
    assert ("the best starts afresh" in said) == restarts
    assert (best.step, best.value) == ((3, scores[2]) if restarts else (1, scores[0]))
    assert saved_steps(run / "checkpoints") == ([1, 3, 4] if restarts else [1, 4])


@pytest.mark.parametrize("last", [3, 4, 9])
def test_a_caller_that_fails_or_leaves_loses_no_step(tmp_path, last):
    train(toy.CARRIED, tmp_path / "whole", *AS_FLAGS)
    with pytest.raises(BrokenPipeError):
        for event in library.train(toy.CARRIED, library.Settings(overrides=EVERYTHING), tmp_path):
            if isinstance(event, library.Stepped) and event.step == last:
                raise BrokenPipeError
    assert stored(tmp_path)["global_step"] == last
    train(toy.CARRIED, tmp_path, *AS_FLAGS)
    assert_same_run(tmp_path / "whole", tmp_path)
