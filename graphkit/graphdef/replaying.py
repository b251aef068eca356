"""Rewriting a graph's own update so that it can run on the engine's variables and gradients.

Unlike a forward pass, an update keeps its writes, because the optimisers' fused ops are several
times faster than their arithmetic. Each write becomes the op for resource variables, and every read
and write gets a fixed place, so that the result does not depend on timing. A read that waits for a
write sees it, and any other comes before it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.graphdef.allowed_ops import UnfitOpError, checked_library
from graphkit.graphdef.folding import Folded
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Node, Port, writes_first_input
from graphkit.graphdef.ordering import (
    MERGES,
    SWITCHES,
    Nestings,
    Nodes,
    needed_for,
    topologically_sorted,
)
from graphkit.graphdef.program import INPUT, REPLACED, Program, input_node
from graphkit.tf_private import op_definition

#: The result that is ready once all writes are done, and the two inputs that hold the step.
DONE, STEP, NEXT_STEP = "done", "step", "next_step"
_RESOURCE = tf.resource.as_datatype_enum


class UpdateProgram(Program):
    """A program whose writes are real. It takes all its variables as variables."""

    @property
    def handles(self) -> set[str]:
        return set(self.variables)

    @property
    def has_traced_shapes(self) -> bool:
        return False  # sparse gradients now have the rows of all towers


def update_program(
    graph: ModelGraph,
    nodes: Nodes,
    writes: Collection[str],
    results: Mapping[str, Port],
    clocks: Collection[str],
    follows: Callable[[str, str], bool],
) -> UpdateProgram:
    """Return the program that runs `writes` and computes `results`, plus the result `DONE`.

    `nodes` are those of `graph`, after `program.cut` and any edits. Other writes count as done
    before. The variables in `clocks` become the int64 input `STEP`, or `NEXT_STEP` for an op that
    waits for their increment. `follows(op, write)` says whether an op waits for a write. Raise
    `UnfitOpError` for an op that cannot be run, or a write in a loop or branch.
    """
    order = [name for name in graph.view.nodes if name in writes]
    versions = _Versions(graph, nodes, order, clocks, follows)
    ports = {key: versions.read_by("", port) for key, port in results.items()}
    made = versions.rewired([*order, *(port.node for port in ports.values())])
    for name in order:
        made[name] = versions.in_order(made[name])
    done = tf.NodeDef(name="update_done", op="Const")
    done.attr["dtype"].type = tf.bool.as_datatype_enum
    done.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(True))
    made[done.name], ports[DONE] = Node(done.name, done.op, (), tuple(order), done), Port(done.name)
    folded = Folded(topologically_sorted(made))
    made = needed_for(folded.nodes, [port.node for port in ports.values()])
    nestings = Nestings(made)
    for name in order:
        if nestings[name]:
            raise _nested(graph, name)
    copied = [n for n in reversed(made.values()) if n.op not in REPLACED and n.name not in writes]
    library = checked_library(graph, copied)
    return UpdateProgram(graph, made, nestings, ports, {}, [], library)


def _nested(graph: ModelGraph, write: str) -> UnfitOpError:
    reason = "which writes a variable inside a loop or under a condition"
    return UnfitOpError(graph, write, graph.view.nodes[write].op, reason)


class _Versions:
    """The values that variables go through in an update, and the ops that read each."""

    def __init__(
        self,
        graph: ModelGraph,
        nodes: Nodes,
        order: Sequence[str],
        clocks: Collection[str],
        follows: Callable[[str, str], bool],
    ) -> None:
        self._graph, self._nodes = graph, nodes
        self._clocks, self._follows = clocks, follows
        self._writes = defaultdict[str, list[str]](list)
        for write in order:
            if self._variable(nodes[write].inputs[0]) is None:
                raise _nested(graph, write)
            self._writes[graph.writes[write]].append(write)
        for write, variable in graph.writes.items():
            if variable in clocks:
                self._writes[variable].append(write)
        self._made: Nodes = {}

    def rewired(self, roots: Sequence[str]) -> Nodes:
        """Return the ops that `roots` need, each reading the right version of every variable."""
        pending = list(roots)
        while pending:
            if (name := pending.pop()) in self._made:
                continue
            node = self._nodes[name]
            handles = _handle_positions(node)
            inputs = [
                Port(self._variable(port) or port.node)
                if i in handles
                else self.read_by(name, port)
                for i, port in enumerate(node.inputs)
            ]
            # Other control edges only ordered the writes, or waited for the gradients.
            controls = tuple(filter(self._is_pivot, node.controls))
            self._made[name] = replace(node, inputs=tuple(inputs), controls=controls)
            pending += [*(port.node for port in inputs), *controls]
        return self._made

    def read_by(self, reader: str, port: Port) -> Port:
        """Return the version of a variable that the op `reader` sees in `port`, or else `port`."""
        if (variable := self._variable(port)) is None:
            return port
        seen = [w for w in self._writes.get(variable, ()) if self._follows(reader, w)]
        dtype = tf.AttrValue(type=self._graph.variables[variable].dtype.as_datatype_enum)
        if variable in self._clocks:
            source = input_node(NEXT_STEP if seen else STEP)
            self._made[source] = Node(source, INPUT, (), (), tf.NodeDef())
            types = {"SrcT": tf.AttrValue(type=tf.int64.as_datatype_enum), "DstT": dtype}
            return self._add(f"{variable}/version_{int(bool(seen))}", "Cast", source, (), types)
        self._made[variable] = self._nodes[variable]
        name = self._version(variable, seen[-1] if seen else None)
        return self._add(name, "ReadVariableOp", variable, tuple(seen[-1:]), {"dtype": dtype})

    def in_order(self, write: Node) -> Node:
        """Return `write` as a resource op that waits for the last write and the reads of that."""
        variable = self._graph.writes[write.name]
        own = self._writes[variable]
        earlier = own[: own.index(write.name)][-1:]
        reads = [self._version(variable, earlier[0] if earlier else None)]
        reads += [self._version(write.inputs[i].node, None) for i in _handle_positions(write)[1:]]
        waits = (*write.controls, *earlier, *(name for name in reads if name in self._made))
        return replace(_for_resources(self._graph, write), controls=waits)

    def _version(self, variable: str, write: str | None) -> str:
        """Return the name of the op that reads a variable after `write`, or before any if None."""
        return f"{variable}/version_{self._writes[variable].index(write) + 1 if write else 0}"

    def _add(
        self, name: str, op: str, source: str, controls: tuple[str, ...], attributes: Any
    ) -> Port:
        proto = tf.NodeDef(name=name, op=op, attr=attributes)
        self._made[name] = Node(name, op, (Port(source),), controls, proto)
        return Port(name)

    def _variable(self, port: Port) -> str | None:
        """Return the variable that `port` is a reference to, a handle of, or a snapshot of."""
        node = self._nodes[port.node]
        while node.op in ("Identity", "RefIdentity") or writes_first_input(node.op):
            node = self._nodes[node.inputs[0].node]
        return node.name if node.name in self._graph.variables else None

    def _is_pivot(self, name: str) -> bool:
        """Return whether an op is the one that ties constants to their branch or loop."""
        node = self._nodes[name]
        is_branch = node.op == "Identity" and self._nodes[node.inputs[0].node].op in SWITCHES
        is_loop = node.op in MERGES and "Enter" in self._nodes[node.inputs[0].node].op
        return is_branch or is_loop


def _handle_positions(node: Node) -> list[int]:
    """Return the places among a write's inputs of the variables that it changes; [] if no write."""
    definition = op_definition(node.op) if writes_first_input(node.op) else None
    arguments = enumerate(definition.input_arg if definition else ())
    return [index for index, argument in arguments if argument.is_ref or argument.type == _RESOURCE]


def _for_resources(graph: ModelGraph, write: Node) -> Node:
    """Return the counterpart of a write that takes resource variables."""
    if write.op.startswith("Resource") or write.op.endswith("VariableOp"):
        op = write.op
    else:
        op = f"{write.op}VariableOp" if write.op.startswith("Assign") else f"Resource{write.op}"
    if (definition := op_definition(op)) is None:
        raise UnfitOpError(graph, write.name, write.op, "which this TensorFlow lacks")
    proto, given = tf.NodeDef(name=write.name, op=op), write.proto.attr
    for name in (attribute.name for attribute in definition.attr):
        source = "T" if name == "dtype" and name not in given else name
        if source in given and name != "validate_shape":
            proto.attr[name].CopyFrom(given[source])
    return replace(write, op=op, proto=proto)
