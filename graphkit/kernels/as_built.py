"""Replacing ops as they are built, for a script that opens a plain session of its own.

A replaced op stays in the graph, but nothing reads it, so feeding it by name would have no effect.
A script's own convolutions therefore stay as they are.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.kernels.convolution import OF_FILTER
from graphkit.kernels.rules import Rewriters, is_gpu
from graphkit.layers.convolution import OF_LAYER
from graphkit.tf_private import create_op, op_callback

_REWRITERS = Rewriters(is_gpu)


def replacing_as_built() -> AbstractContextManager[None]:
    """Return a context in which the rules apply to sums, gradients and the layers' convolutions."""
    return op_callback(_replaced)


def _replaced(
    kind: str, inputs: Any, attributes: Any, outputs: Sequence[Any], **names: Any
) -> list[tf.Tensor] | None:
    """Return other outputs for a new op of type `kind`, or None to leave it (an op callback)."""
    if names["graph"] is None or len(outputs) != 1:  # no graph in eager mode
        return None
    op = outputs[0].op
    if not (kind in ("AddN", *OF_FILTER) or "_grad/" in op.name or OF_LAYER in op.name):
        return None
    nodes = _REWRITERS.of(op.device).nodes_of(op)
    return None if len(nodes) == 1 else [_built(nodes, op)]


def _built(nodes: Sequence[tf.NodeDef], op: tf.Operation) -> tf.Tensor:
    """Add the `nodes` that replace `op` to its graph, and return the last one's output."""
    graph, made = op.graph, dict[str, tf.Operation]()

    def named(name: str) -> tf.Operation:
        return made.get(name) or graph.get_operation_by_name(name)

    for node in nodes:
        ports = [name.partition(":") for name in node.input if name[0] != "^"]
        inputs = [named(name).outputs[int(index or 0)] for name, _, index in ports]
        waits = [named(name[1:]) for name in node.input if name[0] == "^"]
        name = f"{op.name}/replaced" if node.name == op.name else node.name
        with graph.control_dependencies(waits), tf.name_scope(None):
            made[node.name] = create_op(graph, node.op, inputs, name, dict(node.attr))
    result = made[op.name].outputs[0]
    result.set_shape(op.outputs[0].shape)
    return result
