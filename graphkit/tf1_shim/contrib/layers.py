"""`tf.contrib.layers`, from tf-slim."""

import importlib

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    # The attribute `tf_slim.layers` is a module inside this package.
    layers = importlib.import_module("tf_slim.layers")
    return package("layers", layers, python=package("layers.python", layers=layers))
