"""Making batch norm use its stored statistics in training, while dropout stays on.

A frozen graph has lost the ops that update its moving statistics. If training used the batch's, the
weights would adapt to those, and inference would then normalise by other ones.
"""

from collections.abc import Collection
from dataclasses import replace

import tensorflow.compat.v1 as tf

from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import GraphView, Port
from graphkit.graphdef.ordering import MERGES, SWITCHES

_SELECTS = ("Select", "SelectV2")


def using_statistics(graph: ModelGraph, statistics: Collection[str]) -> ModelGraph:
    """Return a copy of `graph` in which each conditional takes the branch that reads `statistics`.

    `statistics` are variable names. Conditionals that read none of them keep their predicate.
    """
    view, meta = graph.view, tf.MetaGraphDef()
    meta.CopyFrom(graph.meta)
    protos = {node.name: node for node in meta.graph_def.node}
    for predicate, taken in _branches(view, statistics).items():
        constant = meta.graph_def.node.add(name=f"{predicate.node}/in_training", op="Const")
        constant.attr["dtype"].type = tf.bool.as_datatype_enum
        constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(taken))
        protos[predicate.node].input[0] = constant.name
        # `tf.cond` has one more Switch, of the predicate by itself, for its branches' constants.
        pivot = protos.get(f"{predicate.node.rpartition('/')[0]}/Switch")
        if pivot and predicate.node.endswith("/pred_id"):
            pivot.input[:2] = [constant.name, constant.name]
    return replace(graph, meta=meta)


def _branches(view: GraphView, statistics: Collection[str]) -> dict[Port, bool]:
    """Return the branch in which each of `statistics` first meets a condition.

    The keys are the ops that take the predicate as their first input: a `pred_id` or a Select.
    """
    found, seen, pending = {}, set[str](), list(statistics)
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        for node in (view.nodes[user] for user in view.consumers.get(name, ())):
            readers = [view.nodes[user] for user in view.consumers.get(node.name, ())]
            if node.op in SWITCHES and view.nodes[node.inputs[1].node].op == "Identity":
                sides = {p.output for r in readers for p in r.inputs if p.node == node.name}
                if len(sides) == 1:
                    found[node.inputs[1]] = bool(sides.pop())
            elif node.op in _SELECTS and view.shape(node.inputs[0]) in ((), None):
                found[Port(node.name)] = node.inputs[1].node == name
            elif node.op not in MERGES:
                pending.append(node.name)
    return found
