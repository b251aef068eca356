"""Variables as values. A write becomes the value that it would store, which later reads take.

TensorFlow 1 orders ops only by their edges. A read that waits for a write sees it; one that does
not sees the step's first value. Writes to one variable take effect in the order in which they were
built, each on the result of the one before, which is one of the outcomes of their race.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphkit.graphdef.nodes import FORWARDS, Node, Port, writes_first_input
from graphkit.graphdef.ordering import Nodes, sources
from graphkit.weights.frozen import VARIABLE_OPS


@dataclass(frozen=True)
class Writes:
    #: No longer in running order, and without waits for writes.
    nodes: Nodes
    #: The writes to each variable, in order. The last gives its next value.
    of: Mapping[str, list[str]]
    #: The variables that have writes with no order among them.
    raced: list[str]


def variables_behind(nodes: Nodes) -> dict[str, str]:
    """The variable that a node is, hands on or writes. `nodes` are in running order."""
    behind: dict[str, str] = {}
    for name, node in nodes.items():
        if node.op in VARIABLE_OPS:
            behind[name] = name
        elif (node.op in FORWARDS or writes_first_input(node.op)) and node.inputs[0].node in behind:
            behind[name] = behind[node.inputs[0].node]
    return behind


def without_waits_for_writes(nodes: Nodes) -> Nodes:
    def unhindered(node: Node) -> Node:
        kept = tuple(name for name in node.controls if not writes_first_input(nodes[name].op))
        return node if kept == node.controls else replace(node, controls=kept)

    return {name: unhindered(node) for name, node in nodes.items()}


def resolve_writes(nodes: Nodes) -> Writes:
    """`nodes` are in running order."""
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
    raced: dict[str, None] = {}

    def as_read_by(name: str, port: Port) -> Port:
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
                if not after[name] & bits[earlier[0]]:
                    raced[behind[name]] = None
            done[behind[name]].append(name)
        resolved[name] = replace(node, inputs=tuple(inputs))
    return Writes(without_waits_for_writes(resolved), dict(done), list(raced))
