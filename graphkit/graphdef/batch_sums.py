"""Finding the terms of a loss that are sums over the batch, and so shrink when it is divided."""

from collections.abc import Collection

from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Node, Port

_LINEAR = frozenset(["Add", "AddV2", "AddN", "Sub", "Neg", "Identity", "Cast", "CheckNumerics"])
_DIVISIONS = ("RealDiv", "Div", "DivNoNan")
_REDUCTIONS = ("Sum", "Mean", "L2Loss")


def summed_terms(
    graph: ModelGraph, loss: Port, from_data: Collection[str], is_open: bool = True
) -> list[str]:
    """Return the ops that sum over the batch and enter `loss` times a factor that is no count.

    The batch's size must be unknown in `graph`, so that no constant can be derived from it.
    `from_data` names the ops that depend on the batch. A `loss` with a value for each example is
    itself returned, because an optimiser minimises its sum. Unless `is_open`, the size is known,
    and every axis is taken for the batch's.
    """

    def has_batch_axis(port: Port) -> bool:
        return _has_open_axis(graph, port) if is_open else graph.view.shape(port) != ()

    nodes, found = graph.view.nodes, []
    if has_batch_axis(loss):
        return [loss.node]
    pending, seen = [loss], set[Port]()
    while pending:
        port = pending.pop()
        if port in seen or port.node not in from_data:
            continue
        seen.add(port)
        node = nodes[port.node]
        if node.op in _REDUCTIONS and has_batch_axis(node.inputs[0]):
            is_sum = node.op != "Mean" and not has_batch_axis(port)
            found += [node.name] if is_sum else []
        else:
            pending += _linear_inputs(node, from_data)
    return found


def _linear_inputs(node: Node, from_data: Collection[str]) -> list[Port]:
    """Return the inputs that an op is linear in, with factors that do not depend on the batch."""
    if node.op in _LINEAR or node.op == "Pack":
        return list(node.inputs)
    fed = [port for port in node.inputs if port.node in from_data]
    if node.op in (*_DIVISIONS, "Sum", "Mean", "Reshape", "Squeeze"):
        return fed if fed == list(node.inputs[:1]) else []
    return fed if node.op == "Mul" and len(fed) == 1 else []


def _has_open_axis(graph: ModelGraph, port: Port) -> bool:
    """Return whether a tensor has an axis of unknown size that no reduction has just produced."""
    shape, node = graph.view.shape(port), graph.view.nodes[port.node]
    while node.op in (*_DIVISIONS, "Identity", "Cast"):
        node = graph.view.nodes[node.inputs[0].node]
    if node.op in ("Sum", "Mean"):  # what is left after the first axis is reduced is time or space
        axes = graph.view.nodes[node.inputs[1].node]
        if shape is None or (axes.op == "Const" and 0 in axes.proto.attr["value"].tensor.int_val):
            return False
    is_recorded = "_output_shapes" in graph.view.nodes[port.node].proto.attr
    return None in shape if shape is not None else is_recorded and node.op not in _LINEAR
