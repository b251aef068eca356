"""`tf.contrib.slim`, which lives on as tf-slim."""

import importlib

import tf_slim

from graphkit.tf1_shim.contrib import layers
from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay

_NETS = (
    *("alexnet", "inception", "inception_v1", "inception_v2", "inception_v3", "overfeat"),
    *("resnet_utils", "resnet_v1", "resnet_v2", "vgg"),
)


def stand_in() -> Overlay:
    nets = {net: importlib.import_module(f"tf_slim.nets.{net}") for net in _NETS}
    return package(
        "slim",
        tf_slim,
        layers.stand_in(),
        nets=package("slim.nets", **nets),
        inner=["python.slim"],
    )
