"""Commands on a run that saves and prunes at the worst moment."""

import shutil

import numpy as np
import pytest

from graphkit.runs import fork
from graphkit.runs.checkpoints import Checkpoints
from graphkit.weights import locate, reader
from graphkit.weights.reader import open_weights
from support import toy
from support.cli import assert_same_run, graphkit, graphkit_json, sets, stored, train

KEEP_ONE = sets(checkpoints__keep=1)


@pytest.fixture(scope="module")
def moments(tmp_path_factory):
    """One run as it is at steps 2 and 4. The later checkpoint is the best."""
    folder = tmp_path_factory.mktemp("moments")
    train(toy.LINEAR, folder / "2", "--steps", 2, *KEEP_ONE)
    train(toy.LINEAR, shutil.copytree(folder / "2", folder / "4"), "--steps", 4, *KEEP_ONE)
    return folder


@pytest.fixture
def run(moments, tmp_path):
    return shutil.copytree(moments / "2", tmp_path / "run")


def go_on(run, moments):
    shutil.copytree(moments / "4", run, dirs_exist_ok=True)
    Checkpoints(run / "checkpoints").prune(1, [])


def going_on_before(monkeypatch, owner, name, run, moments):
    original = getattr(owner, name)

    def late(*arguments):
        monkeypatch.setattr(owner, name, original)
        go_on(run, moments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, late)


def test_weights_that_are_open_outlast_their_files(run, moments):
    weights = open_weights(run)
    go_on(run, moments)
    assert not list(run.glob("checkpoints/model.ckpt-2*"))
    np.testing.assert_equal(dict(weights), stored(moments / "2"))


@pytest.mark.parametrize("best", [[], ["--best"]])
@pytest.mark.parametrize("moment", ["stored_variables", "record_beside", "_open"])
def test_a_checkpoint_pruned_while_it_is_opened_gives_way_to_the_next(
    run, moments, monkeypatch, moment, best
):
    going_on_before(monkeypatch, reader, moment, run, moments)
    found = graphkit_json("evaluate", run, *best)["metrics"]["loss"]
    assert found == open_weights(moments / "4").record.best.value


def test_a_named_checkpoint_is_called_pruned_and_not_damaged(run, moments, monkeypatch, tmp_path):
    going_on_before(monkeypatch, reader, "_open", run, moments)
    named = locate.checkpoint_prefix(run / "checkpoints", 2)
    said = graphkit("export-ckpt", named, "--output", tmp_path / "w.h5", status=2).stderr
    assert "has pruned it. It has the steps 4." in said


@pytest.mark.parametrize(("moment", "step"), [("resumable", 4), ("copy_to", 2)])
def test_a_fork_gets_a_whole_checkpoint(run, moments, monkeypatch, tmp_path, moment, step):
    graphkit("train", "--fork", moments / str(step), "--run-dir", tmp_path / "calm", "--steps", 6)
    going_on_before(monkeypatch, fork.Fork, moment, run, moments)
    graphkit("train", "--fork", run, "--run-dir", tmp_path / "fork", "--steps", 6)
    assert_same_run(tmp_path / "fork", tmp_path / "calm")
