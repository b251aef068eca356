"""`tf.contrib.util`."""

import tensorflow.compat.v1 as tf
from tensorflow.python.framework import meta_graph

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package(
        "util",
        constant_value=tf.get_static_value,
        make_ndarray=tf.make_ndarray,
        make_tensor_proto=tf.make_tensor_proto,
        ops_used_by_graph_def=meta_graph.ops_used_by_graph_def,
        stripped_op_list_for_graph=meta_graph.stripped_op_list_for_graph,
    )
