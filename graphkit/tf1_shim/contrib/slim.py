"""`tf.contrib.slim`, which lives on as tf-slim."""

import importlib

import tensorflow.compat.v1 as tf
import tf_slim

from graphkit.tf1_shim.contrib import layers
from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay
from graphkit.tf1_shim.private_modules import Private

_NETS = (
    *("alexnet", "inception", "inception_v1", "inception_v2", "inception_v3", "overfeat"),
    *("resnet_utils", "resnet_v1", "resnet_v2", "vgg"),
)
#: Modules that slim never meant to export, but through which programs reach `slim.nn.relu`, say.
_LEAKED = ("nn", "nn_ops", "init_ops", "array_ops", "math_ops", "variable_scope")


def stand_in() -> Overlay:
    nets = {net: importlib.import_module(f"tf_slim.nets.{net}") for net in _NETS}
    files, private = layers.stand_in().python.layers, Private(tf)
    return package(
        "slim",
        tf_slim,
        layers.stand_in(),
        **{name: getattr(files, name) for name in ("initializers", "regularizers", "utils")},
        **{name: getattr(private.ops, name) for name in _LEAKED},
        ops=private.framework.ops,
        nets=package("slim.nets", **nets),
        inner=["python.slim"],
    )
