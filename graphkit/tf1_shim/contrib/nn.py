"""`tf.contrib.nn`, as far as TensorFlow still has it."""

from tensorflow.python.ops import nn_ops

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package("nn", conv1d_transpose=nn_ops.conv1d_transpose, nth_element=nn_ops.nth_element)
