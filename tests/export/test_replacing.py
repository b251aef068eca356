"""An earlier export survives a failure or a kill at any moment of its replacement."""

import errno
import itertools
import os
import shutil

import numpy as np
import pytest

from graphkit.export import destination
from support.cli import contents, graphkit, stored, train
from support.faulty import FAULTY


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("run") for _ in range(2)]
    for seed, folder in enumerate(folders):
        train(FAULTY, folder, "--seed", seed)
    return folders


def export(source, output, format, *arguments, status=0):
    words = ["--output", output, "--format", format, *arguments]
    return graphkit("export-ckpt", source, *words, status=status)


def fail_at_move(patch, number, before=lambda: None):
    move, count = shutil.move, itertools.count()

    def failing(source, target):
        if next(count) == number:
            before()
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(target))
        return move(source, target)

    patch.setattr(destination.shutil, "move", failing)


MOMENTS = [("h5", 0), *(("ckpt", n) for n in range(6)), *(("saved-model", n) for n in (0, 2, 4, 5))]


@pytest.mark.parametrize(("format", "move"), MOMENTS)
def test_the_old_export_stays_until_the_new_one_is_whole(runs, tmp_path, monkeypatch, format, move):
    folder, killed = tmp_path / "failed", tmp_path / "killed"
    export(runs[0], folder / "model", format)
    before = contents(folder)
    with monkeypatch.context() as patch:
        # The copy is what a kill at that moment would have left.
        fail_at_move(patch, move, lambda: shutil.copytree(folder, killed))
        export(runs[1], folder / "model", format, "--force", status=1)
    assert contents(folder) == before

    assert "--force" in export(runs[1], killed / "model", format, status=2).stderr
    assert before.items() <= contents(killed).items()
    export(runs[1], killed / "model", format, "--force")
    assert np.array_equal(stored(killed / "model")["w"], stored(runs[1])["w"])
    assert contents(killed).keys() == before.keys()


def test_a_first_export_that_was_killed_does_not_block_the_next(runs, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_at_move(patch, 2, lambda: shutil.copytree(tmp_path / "failed", tmp_path / "killed"))
        export(runs[0], tmp_path / "failed/model", "ckpt", status=1)
    assert not (tmp_path / "failed").exists()
    export(runs[0], tmp_path / "killed/model", "ckpt")
    assert np.array_equal(stored(tmp_path / "killed/model")["w"], stored(runs[0])["w"])
