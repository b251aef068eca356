"""Finding batch norms whose moving statistics training left as they started.

That happens where a script does not run UPDATE_OPS. The weights then fit each batch's own
statistics, and inference with a mean of 0 and a variance of 1 gives nonsense.
"""

from collections.abc import Collection

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, name_some
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Node, Port
from graphkit.graphdef.ordering import Nodes
from graphkit.graphdef.own_training import OwnTraining
from graphkit.graphdef.stored_values import stored_values
from graphkit.graphdef.thawing import variables_in
from graphkit.weights.formulas import constant_value

_VARIANCE_INPUTS = {"FusedBatchNorm": 4, "BatchNormWithGlobalNormalization": 2}


def stored_variances(graph: ModelGraph, nodes: Nodes) -> list[str]:
    """Return the variables by which `nodes`, the ops of `graph` in inference, normalise."""
    ports: list[Port] = []
    for node in nodes.values():
        place = next((n for op, n in _VARIANCE_INPUTS.items() if node.op.startswith(op)), None)
        if place and not ((mode := node.attribute("is_training")) and mode.b):
            ports += node.inputs[place : place + 1]
        elif _is_root(nodes, node):
            ports += _guarded(nodes.get(node.inputs[0].node))
        else:  # the epsilon may also come after the root
            terms = (nodes.get(port.node) for port in _guarded(node))
            ports += [term.inputs[0] for term in terms if term and _is_root(nodes, term)]
    return sorted(
        name for name in variables_in(nodes, ports) if not graph.variables[name].trainable
    )


def _is_root(nodes: Nodes, node: Node) -> bool:
    """Return whether `node` takes the square root of its first input, or the inverse of that."""
    if node.op != "Pow":
        return node.op in ("Sqrt", "Rsqrt")
    exponent = nodes.get(node.inputs[1].node)
    while exponent and exponent.op in ("Identity", "Cast", "Neg"):
        exponent = nodes.get(exponent.inputs[0].node)
    value = constant_value(exponent.proto) if exponent else None
    return value is not None and bool((abs(value) == 0.5).all())


def _guarded(node: Node | None) -> tuple[Port, ...]:
    """Return the inputs of an op that may keep a divisor from 0, as `x + epsilon` does."""
    return node.inputs if node and node.op in ("Add", "AddV2", "AddN", "Maximum") else ()


def initial_variances(graph: ModelGraph, variances: Collection[str], weights: Arrays) -> list[str]:
    """Return those of `variances` that are as they started, although the weights were trained."""
    initial = []
    for name, value in stored_values(graph, variances, weights).items():
        # An average of the batches' moments starts at 0, where a variance usually starts at 1.
        start = graph.averages.initial_value(name)
        if (value == (0 if start is not None and not start.any() else 1)).all():
            initial.append(name)
    return initial if initial and _was_trained(graph, weights) else []


def frozen_in_training(graph: ModelGraph, variances: Collection[str]) -> set[str]:
    """Return those of `variances` that training normalises by too, and that no op updates.

    A graph from source must be the one traced for training. A saved one must hold its optimiser.
    """
    own = OwnTraining(graph)
    if graph.code:
        used = set(stored_variances(graph, graph.view.nodes))
    else:
        used = graph.view.ancestors(write for write in own.writes if own.is_optimisers(write))
    updated = {graph.writes[write] for write in own.writes if not own.loads(write)}
    return (used - updated).intersection(variances)


def require_none_stale(stale: Collection[str], source: str, flag: str) -> None:
    """Raise InputError if there are `stale` variances in `source`. `flag` accepts them."""
    if stale:
        raise InputError(
            f"{name_some(stale, 3)} of {source} was never updated, although the weights were "
            "trained. Training that does not run UPDATE_OPS leaves batch norm so, and its results "
            "in inference are then wrong. Train on with the updates. If training used these "
            f"statistics too, add {flag} to take the graph as it is."
        )


def _was_trained(graph: ModelGraph, weights: Arrays) -> bool:
    """Return whether the step has been counted, or a weight has left a constant start.

    A frozen graph or one of TensorFlow 2 shows neither, since it has no initialisers.
    """
    if any(step.any() for step in stored_values(graph, graph.steps, weights).values()):
        return True
    trainable = [name for name, spec in graph.variables.items() if spec.trainable]
    starts = {name: graph.averages.initial_value(name) for name in trainable}
    known = {name: start for name, start in starts.items() if start is not None}
    return any(
        known[name].shape in ((), value.shape) and (value != known[name]).any()
        for name, value in stored_values(graph, known, weights).items()
    )
