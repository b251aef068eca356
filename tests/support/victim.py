"""Run `graphkit train` again and again, killing it at random moments, then once to its end.

Usage: victim.py KILLS ARGUMENT... Each attempt is forked after TensorFlow's import, to save time.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

from graphkit.cli.main import main
from graphkit.runtime import load_tensorflow
from graphkit.weights.locate import saved_steps


def attempt(arguments):
    child = os.fork()
    if not child:
        try:
            main(arguments)
        except SystemExit as done:
            os._exit(done.code)
        os._exit(1)
    return child


def kill_while_working(child, checkpoints, chance):
    """Half the kills land in the middle of a save, the others anywhere in a step and a save."""
    known, staging = saved_steps(checkpoints)[-1:], checkpoints / ".partial"
    mid_save = chance.random() < 0.5
    stale = staging.stat().st_mtime_ns if staging.exists() else None
    while saved_steps(checkpoints)[-1:] == known:
        try:
            if mid_save and staging.stat().st_mtime_ns != stale:
                break
        except FileNotFoundError:
            pass
        assert os.waitpid(child, os.WNOHANG) == (0, 0), "the run ended before it could be killed"
        time.sleep(0.002)
    time.sleep(chance.uniform(0, 0.005 if mid_save else 0.15))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL


if __name__ == "__main__":
    kills, *command = sys.argv[1:]
    load_tensorflow()
    folder = Path(command[command.index("--run-dir") + 1], "checkpoints")
    for number in range(int(kills)):
        kill_while_working(attempt(command), folder, random.Random(number))
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(attempt(command), 0)[1]))
