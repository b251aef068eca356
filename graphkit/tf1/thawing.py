"""Giving a stored graph proper variables: a frozen one has constants, and an old one no shapes."""

import tensorflow.compat.v1 as tf

from graphkit.tf1.model_graph import ModelGraph
from graphkit.weights.base import Weights
from graphkit.weights.graphs import FROZEN_KIND, StoredGraph

_MEAN_AND_VARIANCE = slice(3, 5)  # among a fused batch norm's inputs


def with_variables(stored: StoredGraph, weights: Weights) -> ModelGraph:
    """`weights` has the values."""
    meta, is_frozen = tf.MetaGraphDef(), weights.kind.startswith(FROZEN_KIND)
    meta.CopyFrom(stored.meta)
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
    """Freezing loses which variables were trainable. Statistics show by name or by use."""
    view, statistics = graph.view, set[str | None]()
    for name, node in view.nodes.items():
        statistics.update(view.written_by(name))
        if node.op.startswith("FusedBatchNorm"):
            statistics.update(map(view.variable_behind, node.inputs[_MEAN_AND_VARIANCE]))
        elif node.op == "BatchNormWithGlobalNormalization":
            statistics.update(map(view.variable_behind, node.inputs[1:3]))
        elif node.op == "Rsqrt":  # of the variance plus epsilon
            statistics.update(map(view.variable_behind, view.nodes[node.inputs[0].node].inputs))
        elif node.op == "Mul" and name.endswith("batchnorm/mul_2"):  # the mean, scaled
            statistics.add(view.variable_behind(node.inputs[0]))
    return [
        n for n, entry in weights.entries.items() if entry.role == "weight" and n not in statistics
    ]
