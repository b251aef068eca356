"""`tf.contrib.losses`, from tf-slim."""

import tf_slim
from tf_slim.losses import loss_ops, metric_learning

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package(
        "losses",
        tf_slim.losses,
        loss_ops=loss_ops,
        metric_loss_ops=metric_learning,
        inner=["python.losses", "python.metric_learning"],
    )
