"""Giving a stored graph proper variables: a frozen one has constants, and an old one no shapes."""

import re
from collections.abc import Mapping, Sequence

import tensorflow.compat.v1 as tf

from graphkit.graphdef.inlining import inlined
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import GraphView, Node, Port
from graphkit.weights.base import Weights
from graphkit.weights.frozen import VARIABLE_OPS
from graphkit.weights.graphs import FROZEN_KIND, StoredGraph
from graphkit.weights.wiring import FORWARDS

_MEAN_AND_VARIANCE = slice(3, 5)  # among a fused batch norm's inputs
_PASSES = FORWARDS | {"Merge", "Reshape", "Cast", "Neg", "ReadVariableOp"}
_ADDS = ("Add", "AddV2")


def with_variables(stored: StoredGraph, weights: Weights) -> ModelGraph:
    """Return a copy of a stored graph in which each of `weights` is a variable with a shape.

    A frozen graph's constants become variables again, and a TensorFlow 2 model's calls are inlined.
    """
    meta, is_frozen = tf.MetaGraphDef(), weights.kind.startswith(FROZEN_KIND)
    meta.CopyFrom(inlined(stored.meta) if stored.meta.HasField("object_graph_def") else stored.meta)
    for node in meta.graph_def.node:
        if node.name in weights and (is_frozen or node.op in ("Variable", "VariableV2")):
            node.op = "VariableV2"
            node.attr.pop("value", None)
            node.attr["shape"].shape.CopyFrom(
                tf.TensorShape(weights.entries[node.name].shape).as_proto()
            )
    if is_frozen:
        meta.collection_def[tf.GraphKeys.TRAINABLE_VARIABLES].node_list.value[:] = _weights_among(
            ModelGraph(meta, ""), weights
        )
    return ModelGraph(meta, str(weights.path))


def _weights_among(graph: ModelGraph, weights: Weights) -> list[str]:
    """Return the names in a frozen graph's `weights` that were probably trainable.

    Freezing loses that flag, so moving statistics are told apart by their names or by their use.
    """
    view, statistics = graph.view, set[str]()
    for name, node in view.nodes.items():
        statistics.update(view.written_by(name))
        ports: Sequence[Port] = ()
        if node.op.startswith("FusedBatchNorm"):
            ports = node.inputs[_MEAN_AND_VARIANCE]
        elif node.op == "BatchNormWithGlobalNormalization":
            ports = node.inputs[1:3]
        elif node.op == "Mul" and re.search("batchnorm(_[0-9]+)?/mul_[12]$", name):  # mean, scaled
            ports = node.inputs[:1]
        elif node.op in ("Rsqrt", "Sqrt") and view.nodes[node.inputs[0].node].op in _ADDS:
            ports = [*view.nodes[node.inputs[0].node].inputs, *_means_beside(view, name)]
        statistics |= variables_in(view.nodes, ports)
    return [
        n for n, entry in weights.entries.items() if entry.role == "weight" and n not in statistics
    ]


def _means_beside(view: GraphView, deviation: str) -> list[Port]:
    """Return the `mean` tensor of each `(x - mean) / deviation`, given the op `deviation`."""
    users = [view.nodes[name] for name in view.consumers.get(deviation, ())]
    others = [view.nodes[p.node] for n in users if n.op in ("RealDiv", "Mul") for p in n.inputs]
    return [node.inputs[1] for node in others if node.op == "Sub"]


def variables_in(nodes: Mapping[str, Node], ports: Sequence[Port]) -> set[str]:
    """Return the variables that `ports` read, looking through reshapes, casts and branches."""
    seen, pending = set(), [port.node for port in ports]
    while pending:
        if (name := pending.pop()) not in seen and (node := nodes.get(name)):
            seen.add(name)
            handed_on = node.inputs if node.op == "Merge" else node.inputs[:1]
            pending += [port.node for port in handed_on if node.op in _PASSES]
    return {name for name in seen if nodes[name].op in VARIABLE_OPS}
