"""Each fault is really caused: bad numbers, bad files, no memory, no disk, a rival run."""

import os
import subprocess

import numpy as np
import pytest

import graphkit as library
from graphkit.testing import check_stage
from graphkit.weights.locate import saved_steps
from support import toy
from support.cli import assert_same_run, graphkit, logged, sets, stored, train


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_non_finite_step_changes_nothing_but_the_step(tmp_path, accumulate):
    options = sets(
        poisoned="[7]",
        optimizer__name="adam",
        optimizer__average_decay=0.5,
        checkpoints__keep="all",
    )
    options += ["--accumulate", accumulate, "--batch-size", 4 // accumulate]
    train(toy.NOISY, tmp_path, "--steps", 1, *options)
    before = stored(tmp_path)
    result = train(toy.NOISY, tmp_path, "--steps", 2, *options)
    after = stored(tmp_path)
    assert [name for name in before if before[name].tobytes() != after[name].tobytes()] == [
        "global_step"
    ]
    for named in ("Step 2 was skipped", "loss term data", "gradient of norm/gamma", "row-7"):
        assert named in result.stderr
    assert logged(tmp_path)[1]["loss"] is None


def test_training_goes_on_cleanly_after_a_skipped_step(tmp_path):
    train(toy.LINEAR, tmp_path, "--steps", 2, "--accumulate", 2, *sets(poisoned="[5]"))
    _, gradient, _ = toy.numpy_gradients(toy.W0, np.zeros(5), 1, 8)
    np.testing.assert_allclose(stored(tmp_path)["w"], toy.W0 - 0.05 * gradient, atol=1e-6)


def test_several_non_finite_steps_in_a_row_stop_the_run(tmp_path):
    options = sets(poisoned="[4, 8, 12]", train__max_nonfinite=3)
    result = train(toy.LINEAR, tmp_path, "--save-every", 1, *options, status=1)
    assert "3 in a row" in result.stderr
    # The examples were at fault, so the weights are worth keeping, and the run can go on past them.
    assert saved_steps(tmp_path / "checkpoints") == [1, 4]
    assert np.array_equal(stored(tmp_path)["w"], stored(tmp_path / "checkpoints/model.ckpt-1")["w"])


def test_weights_that_have_diverged_do_not_displace_a_good_checkpoint(tmp_path):
    train(toy.LINEAR, tmp_path, "--steps", 1, *sets(checkpoints__keep=1))
    wild = sets(optimizer__learning_rate=1e6, train__max_nonfinite=2, checkpoints__keep=1)
    result = train(toy.LINEAR, tmp_path, "--steps", 50, *wild, status=1)
    assert "checkpoint of step 1 is kept" in result.stderr
    assert saved_steps(tmp_path / "checkpoints") == [1]


@pytest.mark.parametrize(
    ("mode", "processes"), [("tf.data", False), ("queue", False), ("tf.data", True)]
)
def test_an_input_error_surfaces_as_itself_and_loses_no_step(tmp_path, mode, processes):
    needed = tmp_path / "frame 9.png"
    arguments = ["--input", mode, *sets(needs_file=needed, input__processes=processes)]
    result = train(toy.LINEAR, tmp_path / "run", *arguments, status=2)
    assert f"{needed} does not exist" in result.stderr and "row-9" in result.stderr
    assert saved_steps(tmp_path / "run/checkpoints") == [2]
    needed.touch()
    train(toy.LINEAR, tmp_path / "run", *arguments)
    train(toy.LINEAR, tmp_path / "whole", *arguments)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.slow  # TensorFlow's allocator tries again for ten seconds
def test_running_out_of_memory_suggests_remedies(tmp_path):
    result = train(toy.LINEAR, tmp_path, *sets(fault="huge"), status=1)
    assert "--batch-size 2 --accumulate 2" in result.stderr and "--recompute" in result.stderr


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("free_pages", [0, 4, 10, 30])
def test_a_full_disk_is_named_and_the_last_checkpoint_survives(small_disk, free_pages):
    run, options = small_disk / "run", ["--save-every", 1, *sets(rows=50_000)]
    train(toy.LINEAR, run, "--steps", 1, *options)
    disk = os.statvfs(small_disk)
    (small_disk / "filler").write_bytes(bytes((disk.f_bavail - free_pages) * disk.f_bsize))
    assert "No space left" in train(toy.LINEAR, run, "--steps", 3, *options, status=1).stderr
    assert stored(run)["global_step"] == 1
    (small_disk / "filler").unlink()
    train(toy.LINEAR, run, "--steps", 3, *options)
    assert [line["step"] for line in logged(run)] == [1, 2, 3]


def test_two_runs_cannot_share_a_folder(tmp_path):
    first = library.train(toy.LINEAR, run_dir=tmp_path)
    next(first)
    assert f"process {os.getpid()}" in train(toy.LINEAR, tmp_path, status=2).stderr
    first.close()
    train(toy.LINEAR, tmp_path)  # the lock's file is still there


@pytest.mark.parametrize(
    ("fault", "messages"),
    [
        ("own variable", ["Tower 1 made variables of its own: tower_1/offset"]),
        ("vector loss", ["'data' has shape (2,)"]),
        ("tf.layers", ["toy.py, line", "tf.layers.dense(error, 1)", "Use graphkit.layers"]),
    ],
)
def test_a_faulty_stage_is_told_what_to_change(tmp_path, fault, messages):
    result = train(toy.LINEAR, tmp_path, "--towers", 2, *sets(fault=fault), status=2)
    assert [message for message in messages if message not in result.stderr] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = (", "broken.py, line 1"),
        ("\nimport tensorflow.contrib.slim", "Use graphkit.layers"),
        (
            "import graphkit\nclass Mine(graphkit.Stage): ...",
            "must define fields, tower, training_data",
        ),
        ("from tensorflow import contrib", "Use graphkit.layers"),
        ("class Mine: ...", "no subclass of graphkit.Stage"),
    ],
)
def test_a_broken_plug_in_points_into_its_own_file(tmp_path, source, message):
    (tmp_path / "broken.py").write_text(source)
    assert message in graphkit("train", "--stage", f"{tmp_path}/broken.py:Mine", status=2).stderr


def test_a_misspelt_import_is_not_blamed_on_slim(tmp_path):
    (tmp_path / "broken.py").write_text("import tensorflow.compat.v7")
    said = graphkit("train", "--stage", f"{tmp_path}/broken.py:Mine", status=2).stderr
    assert "tensorflow.compat.v7" in said and "graphkit.layers" not in said


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("global generator", "Draw only from `rng`"),
        ("stateful noise", "interrupted run ends with other values"),
        ("unused variable", "No gradient reaches spare"),
    ],
)
def test_the_conformance_check_catches_planted_faults(fault, message):
    with pytest.raises(AssertionError, match=message):
        check_stage(toy.LINEAR, library.Settings(values={"fault": fault}))
