"""Marking the graphs whose towers use TensorFlow 1 control flow (Switch and Merge ops)."""

from contextlib import AbstractContextManager, nullcontext
from weakref import WeakSet

import tensorflow.compat.v1 as tf

from graphkit.tf_private import v1_control_flow

_graphs: WeakSet[tf.Graph] = WeakSet()


def use_v1_control_flow(graph: tf.Graph) -> None:
    """Mark `graph` so that `control_flow_of` builds its gradients with TensorFlow 1 control flow.

    The gradients of its TensorArrays would fail under TensorFlow 2's.
    """
    _graphs.add(graph)


def control_flow_of(graph: tf.Graph) -> AbstractContextManager[None]:
    """Return a context that selects TensorFlow 1 control flow if `graph` was marked as using it."""
    return v1_control_flow() if graph in _graphs else nullcontext()
