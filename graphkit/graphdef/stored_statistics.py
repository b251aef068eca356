"""Making batch norm use its stored statistics in training, while dropout stays on.

A frozen graph has lost the ops that update its moving statistics. If training used the batch's, the
weights would adapt to those, and inference would then normalise by other ones.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import tensorflow.compat.v1 as tf

from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import GraphView, Node, Port
from graphkit.graphdef.ordering import MERGES, SWITCHES
from graphkit.graphdef.training_mode import is_training_batch_norm

_SELECTS = ("Select", "SelectV2")


def using_statistics(
    graph: ModelGraph, statistics: Collection[str], switches: Collection[Port]
) -> ModelGraph:
    """Return a copy of `graph` in which each conditional takes the branch that reads `statistics`.

    `statistics` are variable names. Only conditionals on the mode `switches` are changed, and
    only if just one branch uses a statistic.
    """
    view, meta = graph.view, tf.MetaGraphDef()
    meta.CopyFrom(graph.meta)
    protos = {node.name: node for node in meta.graph_def.node}
    of_mode = view.users(port.node for port in switches)
    for predicate, (taken, *others) in _branches(view, statistics).items():
        if others or view.nodes[predicate.node].inputs[0].node not in of_mode:
            continue
        constant = meta.graph_def.node.add(name=f"{predicate.node}/in_training", op="Const")
        constant.attr["dtype"].type = tf.bool.as_datatype_enum
        constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(taken))
        protos[predicate.node].input[0] = constant.name
        # `tf.cond` has one more Switch, of the predicate by itself, for its branches' constants.
        pivot = protos.get(f"{predicate.node.rpartition('/')[0]}/Switch")
        if pivot and predicate.node.endswith("/pred_id"):
            pivot.input[:2] = [constant.name, constant.name]
    return replace(graph, meta=meta)


def _branches(view: GraphView, statistics: Collection[str]) -> dict[Port, set[bool]]:
    """Return the branches in which `statistics` are used, where they first meet a condition.

    The keys are the ops that take the predicate as their first input: a `pred_id` or a Select. A
    batch norm in training mode may take the statistics, but does not use them.
    """
    found, seen, pending = defaultdict[Port, set[bool]](set), set[str](), list(statistics)
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        for node in (view.nodes[user] for user in view.consumers.get(name, ())):
            if node.op in SWITCHES and view.nodes[node.inputs[1].node].op == "Identity":
                for side in _sides_using(view, node):
                    found[node.inputs[1]].add(side)
            elif node.op in _SELECTS and view.shape(node.inputs[0]) in ((), None):
                found[Port(node.name)].add(node.inputs[1].node == name)
            elif node.op not in MERGES:
                pending.append(node.name)
    return found


def _sides_using(view: GraphView, switch: Node) -> Iterator[bool]:
    """Yield the branch of each op that computes with what a Switch passes on."""
    for reader in (view.nodes[name] for name in view.consumers.get(switch.name, ())):
        side = next((bool(p.output) for p in reader.inputs if p.node == switch.name), None)
        while reader.op == "Identity" and len(users := view.consumers.get(reader.name, [])) == 1:
            reader = view.nodes[users[0]]
        if side is not None and not is_training_batch_norm(view.nodes, reader):
            yield side
