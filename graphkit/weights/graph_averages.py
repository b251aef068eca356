"""Which variables of a graph are moving averages of others, going by what is written to them."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.weights.frozen import VARIABLE_OPS
from graphkit.weights.wiring import ASSIGNS, FORWARDS, Wiring

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    **dict.fromkeys(["Add", "AddV2", "AssignAdd", "AssignAddVariableOp"], operator.add),
    **dict.fromkeys(["Sub", "AssignSub", "AssignSubVariableOp"], operator.sub),
    **dict.fromkeys(["Div", "RealDiv"], operator.truediv),
    **dict.fromkeys(ASSIGNS, lambda _, new: new),
    "Mul": operator.mul,
}
_READS = FORWARDS | {"ReadVariableOp", "Cast", "StopGradient"}
#: Stands for any number that is not worked out, such as a decay that is fed or follows the step.
_UNKNOWN = 0.5
_MOST_DEPTH = 8  # ops of arithmetic; an average's formula is short, and a gradient's is not
_MOST_CONSTANT_VALUES = 2**20


class GraphAverages:
    """The moving averages of variables in a graph, whatever their names and their formula."""

    def __init__(self, graph_def: tf.GraphDef) -> None:
        self.wiring = Wiring(graph_def)
        #: The ops of the averages' own updates.
        self._updates: set[str] = set()
        #: The variable that each average follows, by the average's name.
        self.followed: dict[str, str] = {}
        #: An average without bias, by the name of each variable that it is computed from.
        self.helpers: dict[str, str] = {}
        for write, average, _ in self.wiring.assignments():
            if variable := self._followed_by(write, average):
                self.followed.setdefault(average, variable)
        for biased in [name for name in self.followed if name.endswith("/biased")]:
            owners = [n for n in self.wiring.variables if f"/{biased}".endswith(f"/{n}/biased")]
            if average := max(owners, key=len, default=""):
                self.followed[average] = self.followed.pop(biased)
                count = biased.removesuffix("biased") + "local_step"
                self.helpers |= {biased: average, count: average}

    def is_applied_to_data(self, variable: str) -> bool:
        """Return whether the graph computes with a variable and its inputs together.

        That tells a target network or batch norm's statistics from a mere copy of the weights.
        """
        pending, seen = [variable], {variable}
        while pending:
            for node in self.wiring.consumers.get(pending.pop(), ()):
                if node.name in seen or _only_stores(node.op):
                    continue
                if node.name in self._from_data and node.name not in self._updates:
                    return True
                seen.add(node.name)
                pending.append(node.name)
        return False

    def initial_value(self, variable: str) -> np.ndarray | None:
        """Return the array or the number that a variable starts as; None if it is no constant."""
        wiring = self.wiring
        start = wiring.nodes.get(f"{variable}/Assign")
        if start is None or len(inputs := wiring.inputs(start)) != 2:
            return None
        node = wiring.origin(inputs[1])
        return _constant(wiring.inputs(node)[-1] if node.op == "Fill" and node.input else node)

    def _followed_by(self, write: tf.NodeDef, average: str) -> str | None:
        """Return the variable towards which `write` moves `average` part of the way, or None.

        The formula is tried on numbers. It is an average's if the result is a mean of the two
        variables, with shares that are positive and add up to 1.
        """
        variables, visited = self.wiring.variables, set[str]()
        self._result(write, {}, visited)
        shape = variables[average].attr["shape"]
        for other in sorted(visited & variables.keys() - {average}):
            if variables[other].attr["shape"] != shape:
                continue
            share, mixed = (
                self._result(write, {average: old, other: new}, set())
                for old, new in ((0.0, 1.0), (3.0, 7.0))
            )
            if 0 < share < 1 and math.isclose(mixed, 3 + 4 * share, rel_tol=1e-5):
                self._updates |= visited
                return other
        return None

    def _result(
        self, node: tf.NodeDef, values: Mapping[str, float], visited: set[str], depth: int = 0
    ) -> float:
        """Return what `node` computes from the variables' `values`; add its ops to `visited`."""
        wiring = self.wiring
        while node.op in _READS and node.name not in visited and (inputs := wiring.inputs(node)):
            visited.add(node.name)
            node = inputs[0]
        node = wiring.origin(node, _READS)
        visited.add(node.name)
        if node.op in VARIABLE_OPS:
            return values.get(node.name, _UNKNOWN)
        if node.op == "Const" and not node.attr["value"].tensor.tensor_shape.dim:
            return _UNKNOWN if (number := _constant(node)) is None else float(number)
        inputs = wiring.inputs(node)
        if node.op not in _ARITHMETIC or len(inputs) != 2 or depth > _MOST_DEPTH:
            return _UNKNOWN
        left, right = (self._result(each, values, visited, depth + 1) for each in inputs)
        try:
            return _ARITHMETIC[node.op](left, right)
        except ZeroDivisionError:
            return math.nan

    @cached_property
    def _from_data(self) -> set[str]:
        """The ops whose values depend on what is fed, read from a queue or a data set, or drawn."""
        found = {name for name, node in self.wiring.nodes.items() if _gives_data(node.op)}
        pending = list(found)
        while pending:
            for node in self.wiring.consumers.get(pending.pop(), ()):
                if node.name not in found and not _only_stores(node.op):
                    found.add(node.name)
                    pending.append(node.name)
        return found


def _gives_data(op: str) -> bool:
    return op.startswith(("Placeholder", "IteratorGetNext", "QueueDequeue", "Random", "PyFunc"))


def _only_stores(op: str) -> bool:
    """Return whether ops of this type write their inputs to a variable, a file or a summary."""
    return op.startswith(("Assign", "Save", "Restore")) or "Summary" in op


def _constant(node: tf.NodeDef) -> np.ndarray | None:
    """Return the value of a small Const of real numbers, or None for any other op."""
    if node.op != "Const":
        return None
    tensor = node.attr["value"].tensor
    if math.prod(dim.size for dim in tensor.tensor_shape.dim) > _MOST_CONSTANT_VALUES:
        return None
    try:
        value = tf.make_ndarray(tensor)
    except (TypeError, ValueError, KeyError):
        return None
    return value if value.dtype.kind in "fiu" else None
