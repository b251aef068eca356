"""This machine's GPUs: how many TensorFlow finds, why not more, and opening only those needed."""

import os

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.runtime import has_nvidia_driver, load_tensorflow

#: If this variable is 1, a run's GPUs are equal parts of the first card. It is no setting of a run,
#: because TensorFlow ties each GPU's number to a card once for the whole process.
SPLIT_GPU = "GRAPHKIT_SPLIT_GPU"
_INSTALL = "Add the cuda extra with: pip install 'tensorflow[and-cuda]>=2.22,<2.23'."


def gpu_count() -> int:
    """Return how many GPUs TensorFlow finds, without initialising any."""
    return len(tf.config.list_physical_devices("GPU"))


def gpu_names() -> list[str]:
    """Return the model name of each GPU that TensorFlow finds."""
    details = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return [own.get("device_name", "GPU") for own in details]


def is_split() -> bool:
    """Return whether virtual devices on one card stand in for several GPUs."""
    return os.environ.get(SPLIT_GPU) == "1"


def use_gpus(config: tf.ConfigProto, count: int) -> None:
    """Edit `config` so that a session or server opens only the first `count` GPUs.

    Their memory is allocated as needed, not all at once.
    """
    if is_split() and count > 1:
        config.gpu_options.experimental.num_virtual_devices_per_gpu = count
        count = 1  # the options below count cards
    config.device_count["GPU"] = count
    config.gpu_options.visible_device_list = ",".join(map(str, range(count)))
    config.gpu_options.allow_growth = True


def require_gpus(count: int) -> None:
    """Raise InputError, with the likely cause, if TensorFlow finds fewer than `count` GPUs."""
    found = gpu_count()
    if count > found and not (found and is_split()):
        raise InputError(
            f"--num-gpus {count}, but TensorFlow finds {found} GPUs. {missing_gpu_cause()} "
            f"Use --towers {count} for towers on the CPU."
        )


def missing_gpu_cause() -> str:
    """Return sentences that say why TensorFlow finds no more GPUs than it does, and what to do."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    setting = "" if visible is None else f"CUDA_VISIBLE_DEVICES is {visible!r}. "
    if gpu_count() or _are_hidden():
        return f"{setting}Run nvidia-smi to list this machine's GPUs."
    if not has_nvidia_driver():
        return "There is no NVIDIA driver."
    if not tf.test.is_built_with_cuda():
        return f"This TensorFlow was built without CUDA. {_INSTALL}"
    if said := [line for line in load_tensorflow().splitlines() if "cuInit" in line]:
        return (
            f"{setting}TensorFlow said: {said[-1].split('] ', 1)[-1].rstrip('.')}. Check the "
            "driver with nvidia-smi. GPUs also need the CUDA libraries, from the cuda extra."
        )
    # The driver has started. TensorFlow's own "Cannot dlopen some GPU libraries" is hidden.
    return (
        f"{setting}TensorFlow cannot load the CUDA libraries, or does not support this GPU. "
        f"{_INSTALL} TF_CPP_MIN_VLOG_LEVEL=1 python -c 'import tensorflow as tf; "
        "tf.config.list_physical_devices()' names what is missing."
    )


def unused_gpu_cause() -> str | None:
    """Return why TensorFlow finds no GPU; call it only when `gpu_count` is 0.

    Returns None if there is no NVIDIA driver, or if the user hid the GPUs on purpose.
    """
    return missing_gpu_cause() if has_nvidia_driver() and not _are_hidden() else None


def _are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
