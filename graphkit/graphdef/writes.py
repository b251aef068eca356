"""Turning each write to a variable into the value that it would store, for later reads to use.

TensorFlow 1 orders ops only by their edges. A read that depends on a write sees it; one that does
not sees the value at the start of the step. Writes to one variable take effect in the order in
which they were built, each on the result of the one before, which is one possible outcome of their
race.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphkit.graphdef.nodes import Node, Port, writes_first_input
from graphkit.graphdef.ordering import Nodes, sources
from graphkit.weights.frozen import VARIABLE_OPS
from graphkit.weights.wiring import FORWARDS


@dataclass(frozen=True)
class Writes:
    """The result of `resolve_writes`."""

    #: The rewired nodes, without control dependencies on writes. They are no longer sorted.
    nodes: Nodes
    #: The writes to each variable, in order. The last gives its next value.
    of: Mapping[str, list[str]]


def variables_behind(nodes: Nodes) -> dict[str, str]:
    """Map each node that is a variable, forwards one or writes one to that variable's name.

    `nodes` must be in topological order.
    """
    behind: dict[str, str] = {}
    for name, node in nodes.items():
        if node.op in VARIABLE_OPS:
            behind[name] = name
        elif (node.op in FORWARDS or writes_first_input(node.op)) and node.inputs[0].node in behind:
            behind[name] = behind[node.inputs[0].node]
    return behind


def without_waits_for_writes(nodes: Nodes) -> Nodes:
    """Return `nodes` without their control dependencies on ops that write a variable."""

    def without_waits(node: Node) -> Node:
        kept = tuple(name for name in node.controls if not writes_first_input(nodes[name].op))
        return node if kept == node.controls else replace(node, controls=kept)

    return {name: without_waits(node) for name, node in nodes.items()}


def resolve_writes(nodes: Nodes) -> Writes:
    """Rewire each read or write of a variable to take the result of the write that precedes it.

    `nodes` must be in topological order.
    """
    behind = variables_behind(nodes)
    writes = [name for name in behind if writes_first_input(nodes[name].op)]
    # Sets of writes are the bits of an integer, so that two passes serve them all.
    bits = {name: 1 << index for index, name in enumerate(writes)}
    after, before = dict.fromkeys(nodes, 0), dict.fromkeys(nodes, 0)
    for name, node in nodes.items():
        for source in sources(node):
            after[name] |= after[source] | bits.get(source, 0)
    for name in reversed(nodes):
        before[name] |= bits.get(name, 0)
        for port in nodes[name].inputs:
            before[port.node] |= before[name]

    total: dict[str, int] = defaultdict(int)
    for write in writes:
        total[behind[write]] |= bits[write]
    done: dict[str, list[str]] = defaultdict(list)

    def as_read_by(name: str, port: Port) -> Port:
        """Return the latest write that node `name` sees in its input `port`, or else `port`."""
        variable = behind.get(port.node)
        if variable not in done or port.node in bits:
            return port
        serves_a_later_write = before[name] & total[variable] >= 2 * bits[done[variable][-1]]
        seen = [w for w in done[variable] if serves_a_later_write or after[name] & bits[w]]
        return Port(seen[-1]) if seen else port

    resolved: Nodes = {}
    for name, node in nodes.items():
        if name in behind and name not in bits and node.op != "Identity":
            resolved[name] = node
            continue
        inputs = [as_read_by(name, port) for port in node.inputs]
        if name in bits:
            if earlier := done[behind[name]][-1:]:
                inputs[0] = Port(earlier[0])
            done[behind[name]].append(name)
        resolved[name] = replace(node, inputs=tuple(inputs))
    return Writes(without_waits_for_writes(resolved), dict(done))
