"""Rewriting a graph that has queues, mode switches and state into a pure function.

The resulting `Program` depends only on its inputs, the variables' values and a seed.
`copying.copy_program` builds its ops.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.batches import cast_exactly
from graphkit.errors import InputError
from graphkit.graphdef.allowed_ops import UnfitOpError, checked_library
from graphkit.graphdef.endpoints import likely_inputs
from graphkit.graphdef.folding import Folded
from graphkit.graphdef.model_graph import APPLIES, ModelGraph
from graphkit.graphdef.nodes import Node, Port, writes_first_input
from graphkit.graphdef.ordering import Nestings, Nodes, needed_for, topologically_sorted
from graphkit.graphdef.stand_ins import LOOKUP, ON_VALUES, RANDOM_OPS, TABLE_KEYS
from graphkit.graphdef.writes import resolve_writes, variables_behind, without_waits_for_writes
from graphkit.weights.frozen import VARIABLE_OPS

INPUT = "_Input"  # the op type of a node that stands for an input; `input_node` gives its name
#: The op types for which `copying` builds something else.
REPLACED = frozenset([INPUT, *ON_VALUES, *RANDOM_OPS])


@dataclass(frozen=True, eq=False)
class Program:
    """The ops of `graph` that compute `results`, with writes to variables turned into values."""

    graph: ModelGraph
    nodes: Nodes
    nestings: Nestings
    results: Mapping[str, Port]
    #: The writes that give each variable its next value, in order.
    writes: Mapping[str, list[str]]
    #: In inference, the variables whose writes were dropped.
    unwritten: list[str]
    #: The FunctionDefLibrary that may be imported with the nodes.
    library: Any

    def of_type(self, ops: Collection[str]) -> list[str]:
        """Return the names of the nodes whose op type is among `ops`."""
        return [name for name, node in self.nodes.items() if node.op in ops]

    @cached_property
    def inputs(self) -> list[str]:
        """The names of the inputs that the program uses."""
        return [name[1:-1] for name in self.of_type([INPUT])]

    @cached_property
    def variables(self) -> list[str]:
        """The names of the variables that the program reads or writes."""
        return self.of_type(VARIABLE_OPS)

    @cached_property
    def random_ops(self) -> list[str]:
        """The names of the program's random ops."""
        return self.of_type(RANDOM_OPS)

    @property
    def has_traced_shapes(self) -> bool:
        """Whether the graph's shapes hold. Code may have set them, but a file's may be stale."""
        return self.graph.code is not None

    @cached_property
    def handles(self) -> set[str]:
        """The variables that are passed to a function, and so must be given as variables."""
        view = self.graph.view
        calls = [node for node in self.nodes.values() if view.called_directly_by(node)]
        behind = {view.variable_behind(port) for node in calls for port in node.inputs}
        return {n for n in self.of_type(["VarHandleOp"]) if n in behind}


def input_node(name: str) -> str:
    """Return the name of the node that stands for the input called `name`."""
    return f"<{name}>"  # no op can be called that


def cut(
    graph: ModelGraph, inputs: Mapping[str, Port], constants: Mapping[Port, Any], defaults: bool
) -> tuple[Nodes, dict[Port, Port]]:
    """Replace some of a graph's tensors by named inputs and by constant values.

    Return all nodes, rewired, and a map from each replaced tensor to its replacement. If `defaults`
    is true, each PlaceholderWithDefault becomes its default value and can no longer be fed.

    `inputs` maps a name of the caller's choice to the tensor that this input replaces. `constants`
    maps a tensor to a number or boolean, which is broadcast to its shape. The nodes are keyed by op
    name.
    """
    nodes: Nodes = {}
    moved = {port: Port(input_node(name)) for name, port in inputs.items()}
    for original, port in moved.items():
        shapes = tf.AttrValue(
            list={"shape": [tf.TensorShape(graph.view.shape(original)).as_proto()]}
        )
        nodes[port.node] = Node(
            port.node, INPUT, (), (), tf.NodeDef(attr={"_output_shapes": shapes})
        )
    for port, value in constants.items():
        constant = _constant(graph, port, value)
        nodes[constant.name], moved[port] = constant, Port(constant.name)
    gone = {port.node for port in moved}
    for name, node in graph.view.nodes.items():
        if defaults and node.op == "PlaceholderWithDefault":
            node = replace(node, op="Identity")
        if any(port.node in gone for port in node.inputs) or gone.intersection(node.controls):
            node = replace(
                node,
                inputs=tuple(moved.get(port, port) for port in node.inputs),
                controls=tuple(n for n in node.controls if n not in gone),
            )
        nodes[name] = node
    return nodes, moved


def rewrite(
    graph: ModelGraph,
    results: Mapping[str, Port],
    inputs: Mapping[str, Port],
    constants: Mapping[Port, Any] | None = None,
    *,
    updates: Iterable[str] | None = None,
    defaults: bool = True,
    done: Collection[str] = (),
) -> Program:
    """Return the part of `graph` that computes `results` from `inputs`, as a pure function.

    `results` and `inputs` map the names that the program will use to tensors of `graph`.
    `constants` fixes some tensors, such as mode switches, to numbers or booleans. `updates` names
    ops to run as well, as in a training step; None means inference, where control dependencies on
    variable writes are dropped. If `defaults`, each PlaceholderWithDefault becomes its default
    value and can no longer be fed. Nothing waits for the ops in `done`. Raise `UnfitOpError` if an
    unsupported op is needed.
    """
    nodes, moved = cut(graph, inputs, constants or {}, defaults)
    nodes = without_waits(nodes, done)
    ports = {name: moved.get(port, port) for name, port in results.items()}
    wanted = [*(port.node for port in ports.values()), *(updates or ())]
    folded = Folded(topologically_sorted(needed_for(nodes, wanted)))
    for name, port in ports.items():
        if (live := folded.port(port)) is None:
            raise InputError(
                f"{graph.describe(port.node)} lies in a branch of {graph.label} that does not run "
                "in this mode. Choose a tensor after the branches join."
            )
        ports[name] = live
    wanted = [name for name in wanted if name in folded.nodes]
    nodes = needed_for(folded.nodes, wanted)
    nestings, behind = Nestings(nodes), variables_behind(nodes)
    unwritten = []
    if updates is None:
        unwritten = [v for name, v in behind.items() if writes_first_input(nodes[name].op)]
        nodes = needed_for(without_waits_for_writes(nodes), wanted)
    for name, node in nodes.items():
        if writes_first_input(node.op):
            _require_plain_write(graph, node, name in behind, bool(nestings[name]))
    resolved = resolve_writes(nodes)
    writes = {v: names for v, names in resolved.of.items() if v not in graph.steps}
    ends = [*(port.node for port in ports.values()), *(names[-1] for names in writes.values())]
    nodes = needed_for(resolved.nodes, ends)
    # `copying` builds stand-ins for the other ops. The order is reversed so that an error names
    # a dequeue rather than its queue.
    copied = [n for n in reversed(nodes.values()) if n.op not in REPLACED]
    for node in nodes.values():
        if node.op == LOOKUP and TABLE_KEYS not in node.proto.attr:
            raise UnfitOpError(graph, node.name, node.op, "whose table can change")
    for node in copied:
        if graph.view.written_by(node.name):
            raise UnfitOpError(graph, node.name, node.op, "which changes a variable")
    library = checked_library(graph, copied)
    unwritten = list(dict.fromkeys(unwritten))
    return Program(graph, nodes, nestings, ports, writes, unwritten, library)


def without_waits(nodes: Nodes, done: Collection[str]) -> Nodes:
    """Return `nodes` without their control dependencies on the ops in `done`."""
    return {
        name: replace(node, controls=tuple(other for other in node.controls if other not in done))
        if node.controls
        else node
        for name, node in nodes.items()
    }


def runnable(
    graph: ModelGraph, names: Sequence[str], inputs: Mapping[str, Port], constants: Iterable[Port]
) -> list[str]:
    """Return the ops among `names` that can run given only `inputs` and `constants`.

    An op that needs any other placeholder, queue or iterator is left out. Only the tensors in
    `inputs` matter, and not its keys.
    """
    view, given = graph.view, {*inputs.values(), *constants}
    cut_off = {port.node for port in given}
    pending = [n.name for n in likely_inputs(view) if n.op != "PlaceholderWithDefault"]
    unfed: set[str] = set()
    while pending:
        if (name := pending.pop()) not in unfed and name not in cut_off:
            unfed.add(name)
            pending += view.consumers.get(name, ())
    return [name for name in names if name in view.nodes and name not in unfed]


def _constant(graph: ModelGraph, port: Port, value: Any) -> Node:
    """Return a Const node that holds `value` in the dtype and shape of the tensor `port`.

    `value` is a number or boolean, which is broadcast to that shape with unknown sizes as 1. Raise
    InputError if the tensor is not numeric or boolean.
    """
    variable = graph.variables.get(port.node)
    dtype = variable.dtype if variable else graph.view.dtype(port)
    if dtype is None or not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
        raise InputError(f"{port} of {graph.label} is not a number, so it cannot be {value}.")
    shape = graph.view.shape(port) or ()
    given = cast_exactly(value, dtype.as_numpy_dtype, f"The constant for {port}")
    proto = tf.NodeDef(name=f"{port.node}/given_{port.output}", op="Const")
    proto.attr["dtype"].type = dtype.as_datatype_enum
    filled = np.broadcast_to(given, [1 if size is None else size for size in shape])
    proto.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(filled, dtype))
    return Node(proto.name, proto.op, (), (), proto)


def _require_plain_write(graph: ModelGraph, node: Node, has_variable: bool, nested: bool) -> None:
    """Raise `UnfitOpError` unless the variable write `node` can be turned into a value.

    `has_variable` says whether its target is a known variable, and `nested` whether it lies in a
    loop or a conditional branch.
    """
    if APPLIES.fullmatch(node.op):
        reason = "which is a step of the model's own optimiser"
    elif nested:
        reason = "which writes a variable inside a loop or under a condition that is not constant"
    elif node.op not in ON_VALUES or not has_variable:
        reason = "which changes a variable in a way that cannot be carried over"
    else:
        return
    raise UnfitOpError(graph, node.name, node.op, reason)
