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
    """One while loop, identified by its frame's name."""

    frame: str


class Branch(NamedTuple):
    """One side of a conditional."""

    predicate: Port
    taken: int  # the output of Switch: 1 where the predicate is true


#: The loops and branches around a node, outermost first.
Nesting = tuple[Loop | Branch, ...]


def sources(node: Node) -> list[str]:
    """Return the names of the ops that are a node's data and control inputs."""
    return [*(port.node for port in node.inputs), *node.controls]


def needed_for(nodes: Mapping[str, Node], roots: Iterable[str], controls: bool = True) -> Nodes:
    """Return the nodes named in `roots` and all that they depend on, in the order of `nodes`.

    If `controls` is false, control dependencies are not followed.
    """
    found: set[str] = set()
    pending = list(roots)
    while pending:
        if (name := pending.pop()) not in found:
            if name not in nodes:
                raise InputError(f"The graph lacks its op {name}. The file may be cut short.")
            found.add(name)
            pending += sources(nodes[name]) if controls else [p.node for p in nodes[name].inputs]
    return {name: node for name, node in nodes.items() if name in found}


def topologically_sorted(nodes: Nodes) -> Nodes:
    """Return `nodes` sorted topologically, ignoring loops' back edges.

    Nodes that are already in order stay so. Raise InputError for any other cycle.
    """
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
    """Return whether `node` is the Merge of a loop variable, as opposed to a conditional's."""
    return node.op in MERGES and any(nodes[port.node].op in _BACK_EDGES for port in node.inputs)


def frame_of(enter: Node) -> str:
    """Return the frame name of the loop that an Enter op leads into."""
    return enter.proto.attr["frame_name"].s.decode(errors="replace")


class Nestings(dict[str, Nesting]):
    """A map from each node's name to the loops and branches around it, outermost first.

    `nodes` must be in topological order.
    """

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
        """Return the loops and branches around a tensor.

        A conditional's Switch lies outside the branches, but each of its outputs lies inside one.
        """
        if port.node in self._predicates:
            return (*self[port.node], Branch(self._predicates[port.node], port.output))
        return self[port.node]
