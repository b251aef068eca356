"""What the command line does to its own process, each time in a new one."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphkit.runtime import collector_paused

BLOBS = f"{Path(__file__).parents[1] / 'examples/blobs.py'}:Blobs"


def printed(script):
    start = "import graphkit.runtime as r; r.own_process(); r.load_tensorflow()\n"
    environment = {k: v for k, v in os.environ.items() if k != "TF_ONEDNN_USE_SYSTEM_ALLOCATOR"}
    command = [sys.executable, "-c", start + script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.slow
def test_a_freed_tensors_memory_is_kept_unless_the_run_recomputes(tmp_path, recompute):
    values = {"train.steps": 1, "devices.recompute": recompute}
    (kept,) = printed(f"""
import graphkit, psutil, tensorflow as tf
list(graphkit.train({BLOBS!r}, graphkit.Settings(values={values}), {str(tmp_path / "run")!r}))
before = psutil.Process().memory_info().rss
tf.ones([100_000_000])
print(psutil.Process().memory_info().rss - before)
""")
    assert (int(kept) > 200e6) != recompute


@pytest.mark.parametrize("use", ["layers = tf.keras.layers", "from tensorflow.keras import layers"])
@pytest.mark.slow
def test_keras_is_imported_only_once_it_is_used(use):
    script = f"""
import gc, sys, tensorflow as tf
print("keras" in sys.modules, gc.isenabled())
{use}
print(layers.Dense(3)(tf.ones([1, 2])).shape[1])
"""
    assert printed(script) == ["False", "True", "3"]


def test_the_collector_is_left_as_it_was_found():
    with pytest.raises(KeyError), collector_paused():
        with collector_paused():
            pass
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()
