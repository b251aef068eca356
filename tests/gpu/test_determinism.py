"""`--deterministic` on the GPU."""

import shutil

import pytest

from support.cli import assert_same_run, sets
from support.gpu_commands import in_new_process
from support.gpu_work import MODELS


@pytest.mark.parametrize("model", MODELS)
def test_another_process_repeats_and_resumes_a_run_bit_for_bit(model, tmp_path):
    def command(name):
        flags = ["--deterministic", "--steps", 4, "--accumulate", 2, "--log-every", 1]
        flags += sets(checkpoints__every=2)
        return ["train", "--stage", *MODELS[model], *flags, "--run-dir", tmp_path / name]

    in_new_process(command("first"))
    # This leaves what a run does that is killed just before its last checkpoint.
    shutil.copytree(
        tmp_path / "first", tmp_path / "resumed", ignore=shutil.ignore_patterns("model.ckpt-4.*")
    )
    assert list((tmp_path / "resumed/checkpoints").glob("model.ckpt-2.*"))
    in_new_process(command("resumed"), command("repeated"))
    assert_same_run(tmp_path / "first", tmp_path / "repeated")
    assert_same_run(tmp_path / "first", tmp_path / "resumed")
