"""Real processes and real signals."""

import signal
import subprocess
import sys
import textwrap

import pytest

from support import toy, victim
from support.cli import assert_same_run, logged, sets, stored, train
from support.stages import TINY


def start(stage, run_dir, *arguments):
    command = [sys.executable, "-m", "graphkit", "train", "--stage", stage, "--run-dir", run_dir]
    return subprocess.Popen(
        [*command, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def read_until(process, text):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if text in line:
            return lines
    raise AssertionError("".join(lines))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_step_and_saves(tmp_path, number):
    with start(toy.LINEAR, tmp_path, "--steps", "1000000", "--input", "queue") as process:
        lines = read_until(process, "step 1/")
        process.send_signal(number)
        output, errors = process.communicate(timeout=120)
    assert process.returncode == 128 + number
    assert lines[0].startswith("Linear, preset small")  # none of TensorFlow's noise came first
    assert "Traceback" not in errors and "again to resume" in output
    assert stored(tmp_path)["global_step"] == logged(tmp_path)[-1]["step"]


def test_a_second_ctrl_c_leaves_a_step_that_never_ends(tmp_path):
    (tmp_path / "stuck.py").write_text(
        textwrap.dedent(f"""
            import runpy, sys, time
            toy = runpy.run_path({toy.__file__!r})
            class Rows(toy["Rows"]):
                def example(self, index, rng):
                    if index == 1:
                        print("stuck", file=sys.stderr, flush=True)
                        time.sleep(3600)
                    return super().example(index, rng)
            class Stuck(toy["Linear"]):
                def training_data(self):
                    return toy["graphkit"].Splits(Rows(self.config))
        """)
    )
    process = start(f"{tmp_path}/stuck.py:Stuck", tmp_path / "run")
    try:
        read_until(process, "stuck")
        process.send_signal(signal.SIGINT)
        read_until(process, "Ctrl-C again")
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
def test_twenty_kills_change_nothing(tmp_path):
    stage, arguments = "stage2", ["--steps", 70, "--init-from", "none", *TINY["stage2"]]
    arguments = [*arguments, "--save-every", 1, "--log-every", 1, *sets(checkpoints__keep=2)]
    command = ["train", "--stage", stage, "--run-dir", tmp_path / "killed", *arguments]
    done = subprocess.run(
        [sys.executable, "-P", victim.__file__, "20", *map(str, command)],
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "damaged" not in done.stderr
    train(stage, tmp_path / "whole", *arguments)
    assert_same_run(tmp_path / "killed", tmp_path / "whole")
