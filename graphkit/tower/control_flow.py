"""TensorFlow 1's kind of loops and branches, for the towers that consist of them."""

from contextlib import AbstractContextManager, nullcontext
from weakref import WeakSet

import tensorflow.compat.v1 as tf

from graphkit.tf_private import v1_control_flow

_graphs: WeakSet[tf.Graph] = WeakSet()


def use_v1_control_flow(graph: tf.Graph) -> None:
    """Have gradients built in the same kind. Those of a TensorArray fail in the other."""
    _graphs.add(graph)


def control_flow_of(graph: tf.Graph) -> AbstractContextManager[None]:
    return v1_control_flow() if graph in _graphs else nullcontext()
