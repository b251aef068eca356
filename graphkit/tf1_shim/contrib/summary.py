"""`tf.contrib.summary`, whose functions TensorFlow keeps in a private module."""

from tensorflow.python.ops import summary_ops_v2

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package(
        "summary",
        summary_ops_v2,
        all_summary_ops=summary_ops_v2.all_v2_summary_ops,
        graph=summary_ops_v2.graph_v1,
        inner=["summary"],
    )
