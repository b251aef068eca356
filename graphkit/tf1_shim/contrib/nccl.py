"""`tf.contrib.nccl`, which moved into TensorFlow in 1.13."""

from tensorflow.python.ops import nccl_ops

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package("nccl", nccl_ops, inner=["python.ops.nccl_ops"])
