"""The planner of output files, and the commands whose use of it no stage's tests cover."""

import errno
import json
import os
import random
import shutil
from pathlib import Path

import pytest

from graphkit import InputError, Outputs
from graphkit.formats.outputs import LEDGER
from support import toy
from support.cli import contents, graphkit, train


def without_attributes(monkeypatch):
    """As on NFS 3 or exFAT."""

    def unsupported(*arguments):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    for name in ("getxattr", "setxattr"):
        monkeypatch.setattr(os, name, unsupported, raising=False)


@pytest.mark.parametrize("attributes", [True, False])
def test_a_file_may_be_replaced_exactly_when_graphkit_wrote_it_last(
    tmp_path, monkeypatch, attributes
):
    if not attributes:
        without_attributes(monkeypatch)
    chance, ours, refused = random.Random(0), set(), 0
    for _ in range(300):
        path, content = tmp_path / chance.choice("abc"), chance.randbytes(8)
        old = path.read_bytes() if path.exists() else None
        if (action := chance.choice(["write", "write", "edit", "remove"])) == "edit":
            path.write_bytes(content)
        elif action == "remove":
            path.unlink(missing_ok=True)
        elif old is None or (path.name, old) in ours:
            Outputs().write(path, content)
            ours.add((path.name, content))
            assert path.read_bytes() == content
        else:
            with pytest.raises(InputError, match="would be overwritten"):
                Outputs().write(path, content)
            refused += 1
            assert path.read_bytes() == old
    assert refused > 20 and len(ours) > 20


def test_a_copied_folder_with_a_torn_ledger_is_still_graphkits(tmp_path, monkeypatch):
    without_attributes(monkeypatch)
    Outputs().write(tmp_path / "first/a.txt", b"1")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    with (copy / LEDGER).open("a") as ledger:
        ledger.write('\n{"format": 1, "fi')
    for content in (b"2", b"3"):
        Outputs().write(copy / "a.txt", content)
    assert (copy / "a.txt").read_bytes() == b"3"


def test_links_and_other_spellings_do_not_hide_an_input_or_a_collision(tmp_path):
    Outputs().write(tmp_path / "data/a.png", b"an earlier result")
    (tmp_path / "link").symlink_to(tmp_path / "data")
    (tmp_path / "dangling").symlink_to("nowhere")
    outputs = Outputs([tmp_path / "data/a.png"], truth=[tmp_path / "data/poses.txt"])
    outputs.plan(tmp_path / "Cat.png", tmp_path / "Cat.jpg")
    outputs.plan(tmp_path / "Cat.png", tmp_path / "data/../Cat.jpg")
    for name, message in {
        "link/a.png": "is an input",
        "link/poses.txt": "true values belong",
        "dangling": "would be overwritten",
        "data": "would be overwritten",
        "data/a.png/deeper/b": "a.png is a file, not a folder",
        "cat.png": "would both be written",
    }.items():
        with pytest.raises(InputError, match=message):
            outputs.plan(tmp_path / name, tmp_path / "cat.jpg")


def test_evaluate_replaces_its_own_metrics_only(tmp_path):
    train(toy.LINEAR, tmp_path / "run")
    arguments, file = (
        ["evaluate", tmp_path / "run", "--output", tmp_path],
        tmp_path / "metrics.json",
    )
    losses = []
    for examples in (2, 9):
        graphkit(*arguments, "--examples", examples)
        losses.append(json.loads(file.read_text())["metrics"]["loss"])
    assert losses[0] != losses[1]
    file.write_text('{"from": "another experiment"}')
    before = contents(tmp_path)
    assert "metrics.json would be overwritten" in graphkit(*arguments, status=2).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("has_attributes", [True, False])
def test_a_kill_just_after_a_result_appears_does_not_block_the_rerun(
    tmp_path, monkeypatch, has_attributes
):
    if not has_attributes:
        monkeypatch.delattr(os, "setxattr")
    rename = Path.replace

    def rename_and_die(source, target):
        rename(source, target)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", rename_and_die)
        Outputs().write(tmp_path / "poses.txt", b"first")
    Outputs().write(tmp_path / "poses.txt", b"second")
    assert (tmp_path / "poses.txt").read_bytes() == b"second"
