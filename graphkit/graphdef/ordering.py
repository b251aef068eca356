"""The order in which nodes can run, and the loops and branches in which each one lies."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphkit.errors import InputError
from graphkit.graphdef.nodes import Node, Port

Nodes = dict[str, Node]

ENTERS = frozenset(["Enter", "RefEnter"])
EXITS = frozenset(["Exit", "RefExit"])
SWITCHES = frozenset(["Switch", "RefSwitch"])
MERGES = frozenset(["Merge", "RefMerge"])
_BACK_EDGES = frozenset(["NextIteration", "RefNextIteration"])


class Loop(NamedTuple):
    frame: str


class Branch(NamedTuple):
    predicate: Port
    taken: int  # the output of Switch: 1 where the predicate is true


#: Outermost first.
Nesting = tuple[Loop | Branch, ...]


def sources(node: Node) -> list[str]:
    return [*(port.node for port in node.inputs), *node.controls]


def needed_for(nodes: Mapping[str, Node], roots: Iterable[str], controls: bool = True) -> Nodes:
    """What `roots` need, in the order of `nodes`. Without `controls`, only for their values."""
    found: set[str] = set()
    pending = list(roots)
    while pending:
        if (name := pending.pop()) not in found:
            if name not in nodes:
                raise InputError(f"The graph lacks its op {name}. The file may be cut short.")
            found.add(name)
            pending += sources(nodes[name]) if controls else [p.node for p in nodes[name].inputs]
    return {name: node for name, node in nodes.items() if name in found}


def in_running_order(nodes: Nodes) -> Nodes:
    """Each node after its sources, but for a loop's way back. Otherwise the order is kept."""
    ordered: Nodes = {}
    begun: set[str] = set()
    pending = [(name, False) for name in reversed(nodes)]
    while pending:
        name, is_ready = pending.pop()
        if is_ready:
            ordered[name] = nodes[name]
        elif name not in begun:
            begun.add(name)
            earlier = [n for n in sources(nodes[name]) if nodes[n].op not in _BACK_EDGES]
            pending += [(name, True), *((n, False) for n in earlier if n not in ordered)]
        elif name not in ordered:
            raise InputError(f"The op {name} depends on itself. The file is damaged.")
    return ordered


def is_loop_merge(nodes: Mapping[str, Node], node: Node) -> bool:
    return node.op in MERGES and any(nodes[port.node].op in _BACK_EDGES for port in node.inputs)


def frame_of(enter: Node) -> str:
    return enter.proto.attr["frame_name"].s.decode(errors="replace")


class Nestings(dict[str, Nesting]):
    """Where each node's results lie. `nodes` are in running order."""

    def __init__(self, nodes: Nodes) -> None:
        self._predicates: dict[str, Port] = {}
        for name, node in nodes.items():
            around = [self.of(port) for port in node.inputs if port.node in self]
            nesting = max([(), *around, *(self[n] for n in node.controls)], key=len)
            if node.op in ENTERS:
                nesting = (*nesting, Loop(frame_of(node)))
            elif node.op in EXITS or (node.op in MERGES and not is_loop_merge(nodes, node)):
                nesting = nesting[:-1]
            elif node.op in SWITCHES and nodes[node.inputs[1].node].op != "LoopCond":
                predicate = node.inputs[1]
                while nodes[predicate.node].op == "Identity":
                    predicate = nodes[predicate.node].inputs[0]
                self._predicates[name] = predicate
            self[name] = nesting

    def of(self, port: Port) -> Nesting:
        """A condition's Switch lies outside the branches, and its outputs inside."""
        if port.node in self._predicates:
            return (*self[port.node], Branch(self._predicates[port.node], port.output))
        return self[port.node]
