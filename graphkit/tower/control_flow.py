"""TensorFlow 1's kind of loops and branches, for the towers that consist of them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from weakref import WeakSet

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import control_flow_util

_graphs: WeakSet[tf.Graph] = WeakSet()


@contextmanager
def v1_control_flow() -> Iterator[None]:
    before, control_flow_util.ENABLE_CONTROL_FLOW_V2 = (
        control_flow_util.ENABLE_CONTROL_FLOW_V2,
        False,
    )
    try:
        yield
    finally:
        control_flow_util.ENABLE_CONTROL_FLOW_V2 = before


def use_v1_control_flow(graph: tf.Graph) -> None:
    """Have gradients built in the same kind. Those of a TensorArray fail in the other."""
    _graphs.add(graph)


def control_flow_of(graph: tf.Graph) -> AbstractContextManager[None]:
    return v1_control_flow() if graph in _graphs else nullcontext()
