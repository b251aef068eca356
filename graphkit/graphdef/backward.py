"""Finding a stored graph's backward passes: what each differentiates, and whose gradients it gives.

A file records neither, but `tf.gradients` leaves them readable. Its ops lie in a scope
`gradients`, they start from a tensor of ones, and each is named after the op that it undoes.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from graphkit.graphdef.model_graph import APPLIES, BackwardPass, Gradient, ModelGraph
from graphkit.graphdef.nodes import GraphView, Node, Port

_SEED = re.compile(r"((?:.*/)?gradients(?:_[0-9]+)?)/(Fill|grad_ys_[0-9]+)(_[0-9]+)?")
#: Ops whose gradient may be the incoming one itself, so that no op in the pass is named after them.
_TRACELESS = frozenset(["Add", "AddV2", "AddN", "Sub", "Identity"])
#: Ops that boil a gradient down to a number, as for a global norm that all the others then use.
_SUMMARIES = frozenset(
    ["L2Loss", "Sum", "Mean", "Max", "Min", "Prod", "All", "Any", "Shape", "ShapeN", "Size"]
)
_STACKS = ("Concat", "ConcatV2", "Pack")


def backward_passes(graph: ModelGraph) -> Sequence[BackwardPass]:
    """Return the backward passes whose gradients reach a write to a weight, in order of building.

    For a traced function they are instead all that it made.
    """
    if graph.code:
        return graph.code.passes
    view, seeds = graph.view, defaultdict[str, list[str]](list)
    for name in view.nodes:
        if seed := _SEED.fullmatch(name):
            seeds[seed[1]].append(name)
    scope_of = {n: s for s in sorted(seeds, key=len) for n in view.nodes if n.startswith(f"{s}/")}
    writers = defaultdict[str, list[str]](list)
    for write, variable in graph.writes.items():
        writers[variable].append(write)
    losses = {scope: _loss(view, scope, seeds[scope]) for scope in seeds}
    # Keras marks its slots as trainable, so weights are told from slots by what the losses use.
    weights = view.ancestors(loss.node for loss in losses.values() if loss) & writers.keys()
    weights |= {v for w, v in graph.writes.items() if APPLIES.fullmatch(view.nodes[w].op)}
    slots = {n: own for n, own in writers.items() if n not in weights and graph.variables[n].shape}
    found: dict[str, dict[str, Gradient]] = {scope: {} for scope in seeds}
    for variable in filter(weights.__contains__, writers):
        writes = [w for w in writers[variable] if _may_descend(graph, w)]
        for scope, ports in _entries(view, writes, slots, scope_of).items():
            if gradient := _gradient(view, ports):
                found[scope][variable] = gradient
    return [BackwardPass(losses[scope], own) for scope, own in found.items() if own]


def _may_descend(graph: ModelGraph, write: str) -> bool:
    is_applied = APPLIES.fullmatch(graph.view.nodes[write].op)
    return bool(is_applied) or graph.variables[graph.writes[write]].trainable


def _entries(
    view: GraphView,
    writes: Sequence[str],
    slots: Mapping[str, Sequence[str]],
    scope_of: Mapping[str, str],
) -> dict[str, list[Port]]:
    """Return, by gradient scope, the tensors from which a weight's `writes` get their elements.

    `slots` has each slot variable's writes, and `scope_of` the scope of each op in a backward pass.
    The search goes on through slots, such as a momentum, but not through norms.
    """
    nodes, found = view.nodes, defaultdict[str, list[Port]](list)
    pending, seen = [port for write in writes for port in nodes[write].inputs[1:]], set[Port]()
    while pending:
        if (port := pending.pop()) in seen or not (node := nodes.get(port.node)):
            continue
        seen.add(port)
        if node.name in scope_of:
            found[scope_of[node.name]].append(port)
        elif node.name in slots:
            pending += map(Port, slots[node.name])
        elif node.op not in _SUMMARIES or _joins_towers(view, node):
            pending += node.inputs
    return found


def _joins_towers(view: GraphView, node: Node) -> bool:
    """Return whether a reduction is over a stack of tensors, as in `average_gradients`."""
    return node.op in ("Mean", "Sum") and view.nodes[node.inputs[0].node].op in _STACKS


def _gradient(view: GraphView, ports: Collection[Port]) -> Gradient | None:
    """Return the gradient that `ports` of one pass make up, or None if they are not just one."""
    values = [port for port in ports if (dtype := view.dtype(port)) and dtype.is_floating]
    # A sparse gradient also has the weight's shape, which no rows can be confused with.
    rows = [port for port in ports if port not in values and not _is_shape(view, port)]
    return Gradient(*values, *rows) if len(values) == 1 and len(rows) <= 1 else None


def _is_shape(view: GraphView, port: Port) -> bool:
    node = view.nodes[port.node]
    while node.op in ("Cast", "Identity"):
        node = view.nodes[node.inputs[0].node]
    return node.op in ("Const", "Shape", "VariableShape")


def _loss(view: GraphView, scope: str, seeds: Sequence[str]) -> Port | None:
    """Return the tensor that the pass in `scope` differentiates, or None if that is not clear.

    `seeds` are the ops that it starts from. The first ops after them are named after the loss, or
    after its terms if it is a sum.
    """
    fills = [name for name in seeds if view.nodes[name].op == "Fill"]
    is_weighted = any(view.nodes[name].op not in ("Fill", "Const") for name in seeds)
    if len(fills) != 1 or is_weighted:
        return None
    ends, pending = set[str](), list(fills)
    while pending:
        for consumer in view.consumers.get(pending.pop(), ()):
            if end := consumer.removeprefix(f"{scope}/").rpartition("_grad/")[0]:
                ends.add(end)
            elif view.nodes[consumer].op == "AddN" and consumer.startswith(f"{scope}/"):
                pending.append(consumer)
    if not ends or not ends <= view.nodes.keys():
        return None
    above, pending = set[str](), list(ends)
    while pending:
        if (name := pending.pop()) not in above:
            above.add(name)
            pending += [n for n in view.consumers.get(name, ()) if view.nodes[n].op in _TRACELESS]
    terms = {name: _terms(view, name) for name in view.nodes if name in above}
    whole = [name for name in terms if ends <= terms[name]]
    return Port(min(whole, key=lambda name: len(terms[name]))) if whole else None


def _terms(view: GraphView, name: str) -> set[str]:
    """Return the op `name` and the ops that get its gradient unchanged, through sums."""
    found, pending = set[str](), [name]
    while pending:
        if (node := view.nodes[pending.pop()]).name not in found:
            found.add(node.name)
            handed = node.inputs[:1] if node.op == "Sub" else node.inputs
            pending += [port.node for port in handed if node.op in _TRACELESS]
    return found
