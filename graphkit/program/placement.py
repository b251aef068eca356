"""Giving the GPUs that a program names, and this machine lacks, a share of what there is."""

import functools
import os
import shutil
import subprocess

import tensorflow.compat.v1 as tf

from graphkit.devices.gpus import gpu_count, unused_gpu_cause
from graphkit.errors import counted
from graphkit.notices import warn
from graphkit.program.settings import GIVEN_GPUS

_VISIBLE = "CUDA_VISIBLE_DEVICES"


class Placement:
    """Where the ops of a session with `gpus` GPUs run. A `remote` one places them by itself."""

    def __init__(self, gpus: int, remote: bool = False) -> None:
        self._gpus, self._remote = gpus, remote
        self._known: dict[str, tuple[str, bool]] = {}

    @classmethod
    def of_session(cls, session: tf.Session) -> "Placement":
        if not gpu_count() and (cause := unused_gpu_cause()):
            warn(f"The program runs on the CPU, although there is an NVIDIA driver. {cause}")
        if session.sess_str:  # asking it would wait until the whole cluster is up
            return cls(gpu_count(), remote=True)
        return cls(sum(device.device_type == "GPU" for device in session.list_devices()))

    def of(self, named: str) -> tuple[str, bool]:
        """Return the device for an op that the program put on `named`, and whether it is a GPU."""
        if named not in self._known:
            spec = tf.DeviceSpec.from_string(named)
            is_gpu = spec.device_type in ("GPU", None) and self._gpus > 0
            if (
                spec.device_type == "GPU"
                and (spec.device_index or 0) >= self._gpus
                and not self._remote
            ):
                _say_shared(self._gpus)
                index = spec.device_index % self._gpus if is_gpu else 0
                moved = spec.replace(device_type="GPU" if is_gpu else "CPU", device_index=index)
                self._known[named] = moved.to_string(), is_gpu
            else:
                self._known[named] = named, is_gpu
        return self._known[named]


def fit_to_machine(config: tf.ConfigProto) -> None:
    """Edit a session's `config` so that it asks only for GPUs that there are."""
    config.allow_soft_placement = True  # for ops in functions, and those without a GPU kernel
    options = config.gpu_options
    options.visible_device_list = existing(options.visible_device_list, gpu_count())


def fit_visible_gpus() -> None:
    """Do the same for `CUDA_VISIBLE_DEVICES`, which programs set to their author's free GPU."""
    if os.environ.get(_VISIBLE) not in (None, os.environ.get(GIVEN_GPUS)) and _cards():
        os.environ[_VISIBLE] = existing(os.environ[_VISIBLE], _cards())


def existing(numbers: str, count: int) -> str:
    """Return a list of GPUs such as "2,3", with each number brought below `count`.

    A list that holds anything else, such as "-1" for none, is returned as it is.
    """
    words = numbers.replace(" ", "").split(",")
    if not all(map(str.isdecimal, words)) or max(map(int, words)) < count:
        return numbers
    _say_shared(count)
    return ",".join(dict.fromkeys(str(int(word) % count) for word in words if count))


@functools.cache
def _cards() -> int:
    """Return how many GPUs the machine has. Asking TensorFlow would fix which ones are visible."""
    if not shutil.which("nvidia-smi"):
        return 0
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return sum(line.startswith("GPU ") for line in listed.stdout.splitlines())


def _say_shared(count: int) -> None:
    where = f"share its {counted(count, 'GPU')}" if count else "run on the CPU"
    warn(f"The program names GPUs that this machine lacks. Their ops {where}.")
