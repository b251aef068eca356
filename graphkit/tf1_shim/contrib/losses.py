"""`tf.contrib.losses`, from tf-slim."""

import tf_slim

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package("losses", tf_slim.losses)
