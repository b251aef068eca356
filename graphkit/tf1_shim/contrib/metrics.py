"""`tf.contrib.metrics`, from tf-slim."""

import tensorflow.compat.v1 as tf
from tf_slim import metrics

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    sets = ("set_difference", "set_intersection", "set_size", "set_union")
    return package(
        "metrics",
        metrics,
        metrics.metric_ops,
        confusion_matrix=tf.confusion_matrix,
        **{name: getattr(tf.sets, name) for name in sets},
        inner=["python.ops.metric_ops", "python.metrics.classification"],
    )
