"""`tf.contrib.compiler`, which became `tf.xla.experimental`."""

from tensorflow.python.compiler.xla import jit, xla

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package("compiler", jit=jit, xla=xla)
