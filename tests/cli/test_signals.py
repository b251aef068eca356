"""Real processes and real signals."""

import os
import pty
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from graphkit.cli.progress import Display
from graphkit.runs import report
from support import toy, victim
from support.cli import assert_same_run, logged, sets, stored, train
from support.imported import GAN, GAN_FLAGS
from support.stages import TINY

TESTS = str(Path(__file__).parents[1])
HANG_UP_HEARD = ["env", "--default-signal=HUP"]  # even if the tests themselves run under nohup

pytestmark = pytest.mark.grappler


@contextmanager
def start(stage, run_dir, *arguments, wrapper=(), stream=subprocess.PIPE):
    command = [sys.executable, "-m", "graphkit", "train", "--stage", stage, "--run-dir", run_dir]
    command = [*wrapper, *command, *map(str, arguments)]
    with subprocess.Popen(command, stdout=stream, stderr=stream, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def plug_in(folder, source):
    """The name of the class `Mine`, which `source` derives from the toy stage's."""
    header = f"import sys, time\nsys.path.append({TESTS!r})\nfrom support.toy import *\n"
    (folder / "mine.py").write_text(header + textwrap.dedent(source))
    return f"{folder}/mine.py:Mine"


def read_until(process, text):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if text in line:
            return lines
    raise AssertionError("".join(lines))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_finishes_the_step_and_saves(tmp_path, number):
    arguments = ["--steps", 1000000, "--input", "queue"]
    with start(toy.LINEAR, tmp_path, *arguments, wrapper=HANG_UP_HEARD) as process:
        lines = read_until(process, "step 1/")
        process.send_signal(number)
        output, errors = process.communicate(timeout=120)
    assert process.returncode == 128 + number
    assert lines[0].startswith("Linear, preset small")  # none of TensorFlow's noise came first
    assert "Traceback" not in errors and "again to resume" in output
    assert stored(tmp_path)["global_step"] == logged(tmp_path)[-1]["step"]


STUCK = """
    import threading
    class Stuck(Rows):
        def example(self, index, rng):
            # Only in a step's loader, and not in the checks before the first step.
            if index == {} and threading.current_thread() is not threading.main_thread():
                print("stuck", file=sys.stderr, flush=True)
                time.sleep(3600)
            return super().example(index, rng)
    class Mine(Linear):
        def training_data(self):
            return graphkit.Splits(Stuck(self.config))
"""


@pytest.mark.slow
def test_a_second_ctrl_c_leaves_a_step_that_never_ends(tmp_path):
    with start(plug_in(tmp_path, STUCK.format(19)), tmp_path / "run") as process:
        read_until(process, "step 1/")
        while len(logged(tmp_path / "run")) < 4:  # example 19 belongs to step 5
            time.sleep(0.01)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        read_until(process, "Ctrl-C again")
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130 and "Left at once" in process.stderr.read()


@pytest.mark.slow
def test_one_signal_ends_a_first_step_that_never_does(tmp_path):
    with start(plug_in(tmp_path, STUCK.format(1)), tmp_path / "run") as process:
        read_until(process, "stuck")
        process.terminate()
        assert process.wait(timeout=60) == 143 and "nothing to save" in process.stderr.read()


@pytest.mark.parametrize("earlier", [None, toy.LINEAR], ids=["alone", "after an earlier stage"])
@pytest.mark.slow
def test_a_signal_ends_a_build_that_never_would(tmp_path, earlier):
    source = f"""
        class Later(ToyConfig):
            starts_from = {earlier!r}
        class Mine(Linear):
            config_class = Later
            def tower(self, batch, context):
                print("building", file=sys.stderr, flush=True)
                while True:
                    tf.no_op()
    """
    with start(plug_in(tmp_path, source), tmp_path / "run") as process:
        read_until(process, "building")
        process.terminate()
        assert process.wait(timeout=60) == 143


@pytest.mark.slow
def test_under_nohup_a_hang_up_stops_nothing(tmp_path):
    source = """
        import os, signal
        class HangingUp(Rows):
            def example(self, index, rng):
                os.kill(os.getpid(), signal.SIGHUP)
                return super().example(index, rng)
        class Mine(Linear):
            def training_data(self):
                return graphkit.Splits(HangingUp(self.config))
    """
    with start(plug_in(tmp_path, source), tmp_path / "run", wrapper=["nohup"]) as process:
        assert process.wait(timeout=120) == 0
    assert stored(tmp_path / "run")["global_step"] == 5


CHATTY = """
    class Chatty(Rows):
        def example(self, index, rng):
            print("loading", index, flush=True)
            return super().example(index, rng)
    class Mine(Linear):
        def training_data(self):
            return graphkit.Splits(Chatty(self.config), Chatty(self.config))
"""


@pytest.mark.parametrize("output", ["a pipe without a reader", "a full disk", "closed"])
@pytest.mark.slow
def test_training_ends_well_when_nothing_can_be_printed(tmp_path, output):
    reader, stream = os.pipe()
    os.close(reader)
    redirection = {"a full disk": ">/dev/full 2>&1", "closed": ">&- 2>&-"}.get(output, "")
    wrapper = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    with start(plug_in(tmp_path, CHATTY), tmp_path / "run", wrapper=wrapper, stream=stream) as run:
        os.close(stream)
        assert run.wait(timeout=120) == 0
    assert stored(tmp_path / "run")["global_step"] == 5


@pytest.mark.slow
def test_closing_the_terminal_saves_the_run(tmp_path):
    screen, terminal = pty.openpty()
    # As its controlling terminal, so that the system itself sends the hang-up.
    wrapper = [*HANG_UP_HEARD, "TERM=xterm", "setsid", "sh", "-c", 'exec "$@" <"$0"']
    arguments = ["--steps", 1000000, "--save-every", 1000000, *sets(validation__every=0)]
    wrapper.append(os.ttyname(terminal))
    with start(toy.LINEAR, tmp_path, *arguments, wrapper=wrapper, stream=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"samples/s" not in shown:
            shown += os.read(screen, 4096)
        os.close(screen)
        assert process.wait(timeout=120) == 128 + signal.SIGHUP
    assert stored(tmp_path)["global_step"] == logged(tmp_path)[-1]["step"] > 0


@pytest.mark.parametrize("broken", ["progress", "report"])
def test_a_display_that_raises_stops_neither_training_nor_saving(tmp_path, monkeypatch, broken):
    owner, name = (Display, "_describe") if broken == "progress" else (report, "curves")
    monkeypatch.setattr(owner, name, lambda *arguments: 1 / 0)
    assert train(toy.LINEAR, tmp_path).stderr.count("division by zero") == 1
    assert stored(tmp_path)["global_step"] == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "kills", "steps"),
    [(toy.CARRIED, 20, 200), ("stage2", 2, 10), (GAN, 4, 40)],
    ids=["carried state", "stage2", "gan"],
)
def test_kills_change_nothing(tmp_path, stage, kills, steps):
    """Each kill costs a new graph, so the small stage takes most of them."""
    arguments = ["--steps", steps, "--init-from", "none", *TINY.get(stage, [])]
    arguments += GAN_FLAGS if stage == GAN else []
    arguments = [*arguments, "--save-every", 1, "--log-every", 1, *sets(checkpoints__keep=2)]
    command = ["train", "--stage", stage, "--run-dir", tmp_path / "killed", *arguments]
    done = subprocess.run(
        [sys.executable, "-P", victim.__file__, *map(str, [kills, *command])],
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "damaged" not in done.stderr
    train(stage, tmp_path / "whole", *arguments)
    assert_same_run(tmp_path / "killed", tmp_path / "whole")
