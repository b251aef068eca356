"""The data edges of a stored graph, as far as they tell what its variables are for.

`graphdef/nodes.py` has the full index of a graph, which reading a checkpoint does not need.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import tensorflow.compat.v1 as tf

from graphkit.weights.frozen import VARIABLE_OPS

#: Ops that hand on their first input, which may be a variable's handle or reference.
FORWARDS = frozenset(["Identity", "RefIdentity", "Enter", "RefEnter", "Switch", "RefSwitch"])
ASSIGNS = ("Assign", "AssignVariableOp")
_RESTORES = ("RestoreV2", "RestoreSlice", "Restore")


class Restore(NamedTuple):
    """A Saver's op `assign`, which loads `variable` from the checkpoint's entry `key`."""

    assign: str
    variable: str
    key: str
    #: For a partitioned variable, such as "4 2 0,2:-": the whole's shape, then each axis's start
    #: and length. It is empty for any other.
    part: str


class Wiring:
    """A GraphDef's top-level `nodes` and `variables` by name. Missing inputs are skipped."""

    def __init__(self, graph_def: tf.GraphDef) -> None:
        self.nodes = {node.name: node for node in graph_def.node}
        self.variables = {n: node for n, node in self.nodes.items() if node.op in VARIABLE_OPS}

    def inputs(self, node: tf.NodeDef) -> list[tf.NodeDef]:
        """Return the ops whose outputs `node` takes, in order."""
        names = (text.partition(":")[0] for text in node.input)
        return [self.nodes[name] for name in names if name in self.nodes]

    @cached_property
    def consumers(self) -> dict[str, list[tf.NodeDef]]:
        """The ops that take an output of each op, by that op's name."""
        found = defaultdict(list)
        for node in self.nodes.values():
            for source in self.inputs(node):
                found[source.name].append(node)
        return found

    def origin(self, node: tf.NodeDef, through: frozenset[str] = FORWARDS) -> tf.NodeDef:
        """Follow first inputs from `node`, up to the first op whose type is not in `through`."""
        passed = set()
        while node.op in through and node.name not in passed and (inputs := self.inputs(node)):
            passed.add(node.name)
            node = inputs[0]
        return node

    def assignments(self) -> Iterator[tuple[tf.NodeDef, str, tf.NodeDef]]:
        """Yield (op, variable's name, op of the value) for each Assign, AssignAdd or AssignSub."""
        for node in self.nodes.values():
            inputs = self.inputs(node) if node.op.startswith("Assign") else ()
            if len(inputs) == 2 and (target := self.origin(inputs[0])).op in VARIABLE_OPS:
                yield node, target.name, inputs[1]

    def restores(self) -> Iterator[Restore]:
        """Yield what each of the graph's Savers loads, in the graph's order."""
        for assign, variable, source in self.assignments():
            tensor, passed = assign.input[1], set()
            while source.op in ("Identity", "Reshape") and source.name not in passed:
                passed.add(source.name)
                if inputs := self.inputs(source):
                    tensor, source = source.input[0], inputs[0]
            if assign.op in ASSIGNS and source.op in _RESTORES:
                index = int(number) if (number := tensor.partition(":")[2]).isdecimal() else 0
                texts = [_string(constant, index) for constant in self.inputs(source)[1:3]]
                yield Restore(assign.name, variable, "".join(texts[:1]), "".join(texts[1:]))


def _string(constant: tf.NodeDef, index: int) -> str:
    """Return element `index` of a string Const, or "" if it holds no values.

    As in any TensorProto, the last stored value stands for all later ones.
    """
    values = constant.attr["value"].tensor.string_val if "value" in constant.attr else ()
    return values[min(index, len(values) - 1)].decode(errors="replace") if values else ""
