"""Whether a stored graph is in training mode: which ops take batch statistics or are random.

`graph/training_mode.py` answers the same question for the ops of a live `tf.Graph`.
"""

from collections.abc import Collection

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.graphdef.nodes import Node, Port, shape_of, writes_first_input
from graphkit.graphdef.ordering import SWITCHES, Nodes
from graphkit.graphdef.stand_ins import RANDOM_OPS

_REDUCTIONS = ("Mean", "Sum")
_SQUARES = frozenset(["Square", "SquaredDifference", "Pow"])
#: Ops that may lie between a tensor and one of its moments. Each takes it as its first input.
_TOWARDS_MOMENTS = _SQUARES | {"Sub", "Identity", "StopGradient", "Cast", *SWITCHES}


def count_training_ops(nodes: Nodes) -> int:
    """Count the batch statistics, random ops and variable writes among `nodes`.

    A switch's training value is the one under which this count is higher.
    """
    others = sum(node.op in RANDOM_OPS or writes_first_input(node.op) for node in nodes.values())
    return len(batch_statistics(nodes)) + others


def batch_statistics(nodes: Nodes, averaged: Collection[str] = ()) -> list[str]:
    """Return the names of the ops that take a batch's mean and variance, one op for each layer.

    Those are fused batch norms, and the means of tensors whose squares are also reduced over the
    first axis. `averaged` may name ops that moving statistics are known to be computed from; every
    reduction among them then counts as well.
    """
    plain: dict[object, str] = {}
    squared: set[object] = set()
    found = []
    for name, node in nodes.items():
        if is_training_batch_norm(nodes, node) or (name in averaged and node.op in _REDUCTIONS):
            found.append(name)
        # Scalars are skipped, or a squared error and a mean prediction would pass for moments.
        elif reduces_batch_axis(nodes, node) and not _is_scalar(node):
            source, is_squared = _source_of_moment(nodes, node)
            key = source, frozenset(reduced_axes(nodes, node))
            if is_squared:
                squared.add(key)
            else:
                plain.setdefault(key, name)
    return found + [name for key, name in plain.items() if key in squared]


def is_training_batch_norm(nodes: Nodes, node: Node) -> bool:
    """Return whether `node` is a fused batch norm that uses its own batch's statistics.

    Keras builds layer norm from the same op: it reshapes the examples into NCHW's channels, and
    passes a constant scale and offset. That mixes no examples, so it does not count.
    """
    if not (node.op.startswith("FusedBatchNorm") and node.attribute("is_training").b):
        return False
    x, scale, offset = (nodes[port.node].op for port in node.inputs[:3])
    is_channels_first = node.attribute("data_format").s == b"NCHW"
    return not (is_channels_first and x == "Reshape" and {scale, offset} <= {"Const", "Fill"})


def reduces_batch_axis(nodes: Nodes, node: Node) -> bool:
    """Return whether `node` is a mean or a sum over axes that include the first."""
    return node.op in _REDUCTIONS and 0 in reduced_axes(nodes, node)


def reduced_axes(nodes: Nodes, reduction: Node) -> list[int]:
    """Return the axes of a reduction, or none if they are not a constant."""
    axes = nodes[reduction.inputs[1].node]
    if axes.op != "Const":
        return []
    return np.ravel(tf.make_ndarray(axes.attribute("value").tensor)).tolist()


def _source_of_moment(nodes: Nodes, reduction: Node) -> tuple[Port, bool]:
    """Return the tensor that a reduction describes, and whether it is squared on the way."""
    port, is_squared, passed = reduction.inputs[0], False, set()
    while port.node not in passed:
        passed.add(port.node)
        node = nodes[port.node]
        is_square = node.op in _SQUARES or (node.op == "Mul" and len(set(node.inputs)) == 1)
        if is_square or node.op in _TOWARDS_MOMENTS:
            port, is_squared = node.inputs[0], is_squared or is_square
    return port, is_squared


def _is_scalar(node: Node) -> bool:
    """Return whether the file records a scalar shape for the node's first output."""
    recorded = node.attribute("_output_shapes")
    return bool(recorded and recorded.list.shape) and shape_of(recorded.list.shape[0]) == ()
