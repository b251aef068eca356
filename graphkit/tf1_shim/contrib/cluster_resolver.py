"""`tf.contrib.cluster_resolver`, which moved to `tf.distribute`."""

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    moved = tf.distribute.cluster_resolver
    return package(
        "cluster_resolver",
        moved,
        UnionClusterResolver=moved.UnionResolver,
        inner=["python.training.tpu_cluster_resolver"],
    )
