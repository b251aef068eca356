"""`tf.contrib.distribute`: the strategies for one machine."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.distribute import cross_device_ops as reductions

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def mirrored_strategy(
    devices: list[str] | None = None,
    num_gpus: int | None = None,
    num_gpus_per_worker: int | None = None,
    cross_device_ops: Any = None,
    auto_shard_dataset: bool = False,
    cross_tower_ops: Any = None,
) -> tf.distribute.MirroredStrategy:
    """Return a strategy over `devices`, or over a number of GPUs. Zero GPUs means the CPU.

    `auto_shard_dataset` concerned only clusters, which an Estimator refuses with a strategy.
    """
    count = num_gpus_per_worker if num_gpus is None else num_gpus
    if count is not None:
        if devices is not None:
            raise ValueError("Give MirroredStrategy either devices or num_gpus, not both.")
        devices = [f"/device:GPU:{number}" for number in range(count)] or ["/device:CPU:0"]
    return tf.distribute.MirroredStrategy(devices, cross_device_ops or cross_tower_ops)


def stand_in() -> Overlay:
    return package(
        "distribute",
        MirroredStrategy=mirrored_strategy,
        AllReduceCrossDeviceOps=reductions.AllReduceCrossDeviceOps,
        OneDeviceStrategy=tf.distribute.OneDeviceStrategy,
    )
