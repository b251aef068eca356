"""Running graphkit's commands in a new process, for what TensorFlow settles once in each process.

That is which card each GPU's number means, and which of cuDNN's algorithms a convolution uses.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from graphkit.runtime import load_tensorflow, own_process


def with_support():
    """Return a PYTHONPATH under which a child process can import this package."""
    paths = str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")
    return os.pathsep.join(filter(None, paths))


def in_new_process(*commands, gpus=1, tf32=True, environment=None):
    """Run each list of arguments in turn, and fail unless each ran its networks on `gpus` GPUs.

    Returns the types of op that each command ran.
    """
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "ops.json")
        job = {"commands": commands, "gpus": gpus, "tf32": tf32, "result": result}
        done = subprocess.run(
            [sys.executable, "-P", "-m", "support.gpu_commands", json.dumps(job, default=str)],
            env=os.environ | {"PYTHONPATH": with_support()} | (environment or {}),
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return [set(types) for types in json.loads(result.read_text())]


def _main(commands, gpus, tf32, result):
    own_process()
    load_tensorflow()
    import pytest
    import tensorflow.compat.v1 as tf

    from support import gpu_work
    from support.cli import graphkit

    if gpu_work.is_rehearsal():
        gpu_work.rehearse(pytest.MonkeyPatch())
    if not tf32:
        tf.config.experimental.enable_tensor_float_32_execution(False)
    types = []
    for arguments in commands:
        with gpu_work.on_gpus(gpus) as runs:
            graphkit(*arguments)
        types.append(sorted({op.type for ops in runs for op in ops}))
    Path(result).write_text(json.dumps(types))


if __name__ == "__main__":
    _main(**json.loads(sys.argv[1]))
