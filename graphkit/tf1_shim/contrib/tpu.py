"""`tf.contrib.tpu`. Its estimator runs on a CPU or a GPU with `use_tpu=False`."""

import tensorflow.compat.v1 as tf
from tensorflow.python.tpu import tpu_function
from tensorflow.python.tpu.ops import tpu_ops

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.estimators import estimator_api
from graphkit.tf1_shim.overlay import Overlay

_FILES = ("tpu", "tpu_config", "tpu_estimator", "tpu_optimizer", "bfloat16")


def stand_in() -> Overlay:
    return package(
        "tpu",
        estimator_api().tpu,
        tf.tpu,
        tpu_function=tpu_function,
        tpu_ops=tpu_ops,
        inner=["python.ops", *(f"python.tpu.{file}" for file in _FILES)],
    )
