"""After a project folder has moved, the error gives the flags with which the command works."""

import shlex

import numpy as np
import pytest

from support.cli import graphkit, logged, train
from support.deeplab import TINY_FLAGS
from support.labelled import save


def flags_in(error, after):
    return shlex.split(" ".join(error.split()).rpartition(after)[2].removesuffix("."))


@pytest.mark.slow
def test_a_resume_and_an_evaluation_name_the_new_places(tmp_path, monkeypatch):
    old, rng = tmp_path / "old", np.random.default_rng(0)
    for split in ("train", "val"):
        save(old / f"my files/{split}.png", rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
        save(old / f"my files/{split}-labels.png", np.tri(32, dtype=np.uint8))
        save(old / f"lists/{split}.txt", f"{split}.png {split}-labels.png")
    flags = ["--data", old / "lists/train.txt", "--val-data", old / "lists/val.txt", *TINY_FLAGS]
    train("deeplab", old / "run", "--steps", 1, *flags, "--set", f"data.root={old}/my files")
    monkeypatch.chdir(old.rename(tmp_path / "new"))

    error = graphkit("evaluate", "run", status=2).stderr
    assert flags_in(error, "give only") == ["--data", "lists/val.txt"]
    resume = ["train", "--run-dir", "run", "--steps", 2]
    added = flags_in(graphkit(*resume, status=2).stderr, "this command:")
    assert added == [
        *("--data", "lists/train.txt", "--val-data", "lists/val.txt"),
        *("--set", "data.root=my files"),
    ]
    assert "not exact" not in graphkit(*resume, *added).stderr
    assert logged(tmp_path / "new/run")[-1]["step"] == 2


def test_a_resume_names_the_new_place_of_a_stages_file(tmp_path, monkeypatch):
    source = "from support.toy import Linear\n\nclass Mine(Linear):\n    pass\n"
    save(tmp_path / "old/mine.py", source)
    train(f"{tmp_path}/old/mine.py:Mine", tmp_path / "old/run", "--steps", 1, "--seed", 3)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    resume = ["train", "--run-dir", "run", "--steps", 2]
    added = flags_in(graphkit(*resume, status=2).stderr, "this command:")
    assert added == ["--stage", "mine.py:Mine", "--config", "run/config.yaml"]
    graphkit(*resume, *added)
    assert logged(tmp_path / "new/run")[-1]["step"] == 2
