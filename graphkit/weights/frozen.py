"""The weights of a frozen graph: the constants that used to be variables."""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.weights.base import Entry, Weights
from graphkit.weights.graphs import FROZEN_KIND, MAX_BINARY_BYTES, StoredGraph
from graphkit.weights.record import DamagedError
from graphkit.weights.roles import guess_role

VARIABLE_OPS = frozenset(["Variable", "VariableV2", "VarHandleOp"])
_FLOATS = {t.as_datatype_enum: t for t in (tf.float16, tf.bfloat16, tf.float32, tf.float64)}


def frozen_weights(graph: StoredGraph) -> Weights | None:
    """Return the constants of a frozen graph that used to be variables.

    Return None if the graph still has variables, or has no such constant. They are recognised by
    the read op that freezing leaves in place. Where a later tool has removed those ops, every
    floating-point constant with several values counts.
    """
    nodes = graph.meta.graph_def.node
    if any(node.op in VARIABLE_OPS for node in nodes):
        return None
    tensors = {
        node.name: node.attr["value"].tensor
        for node in nodes
        if node.op == "Const" and node.attr["value"].tensor.dtype in _FLOATS
    }
    entries = {
        name: Entry(
            tuple(dim.size for dim in tensor.tensor_shape.dim),
            _FLOATS[tensor.dtype].name,
            guess_role(name, tensors),
        )
        for name, tensor in sorted(tensors.items())
    }
    were_read = {node.input[0] for node in nodes if _is_read(node)} & entries.keys()
    entries = {n: e for n, e in entries.items() if (n in were_read if were_read else e.size > 1)}

    def read(name: str) -> np.ndarray:
        try:
            # A few bytes can declare a constant of any size, filled with one value.
            if entries[name].size <= MAX_BINARY_BYTES // _FLOATS[tensors[name].dtype].size:
                return tf.make_ndarray(tensors[name])
        except ValueError:
            pass
        raise DamagedError(f"{graph.path} is damaged: '{name}' does not fit its shape.")

    return (
        Weights(graph.path, entries, read, kind=f"{FROZEN_KIND} {graph.kind}") if entries else None
    )


def _is_read(node: tf.NodeDef) -> bool:
    """Return whether `node` is the Identity that read a variable before the graph was frozen."""
    last = node.name.rpartition("/")[2]
    return node.op == "Identity" and bool(node.input) and last.startswith(("read", "ReadVariable"))
