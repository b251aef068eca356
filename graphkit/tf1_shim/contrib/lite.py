"""`tf.contrib.lite`, which became `tf.lite`."""

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package("lite", tf.lite, inner=["python.lite"])
