"""`tf.contrib.staging`."""

from tensorflow.python.ops import data_flow_ops

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package("staging", StagingArea=data_flow_ops.StagingArea)
