"""The arithmetic that a graph writes to its variables, in a form that can be tried on numbers."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.weights.frozen import VARIABLE_OPS
from graphkit.weights.wiring import ASSIGNS, FORWARDS

#: Each op's arithmetic, and its number of inputs if that is fixed.
_ARITHMETIC: dict[str, tuple[Callable[..., float], int | None]] = {
    **dict.fromkeys(["Add", "AddV2", "AssignAdd", "AssignAddVariableOp"], (operator.add, 2)),
    **dict.fromkeys(["Sub", "AssignSub", "AssignSubVariableOp"], (operator.sub, 2)),
    **dict.fromkeys(["Div", "RealDiv", "DivNoNan"], (lambda x, y: x / y if y else math.nan, 2)),
    **dict.fromkeys(ASSIGNS, (lambda _, new: new, 2)),
    **dict.fromkeys(["Mul", "MulNoNan"], (operator.mul, 2)),
    "Neg": (operator.neg, 1),
    "AddN": (lambda *terms: sum(terms), None),
}
#: Ops that hand on the value of their first input.
READS = FORWARDS | {"ReadVariableOp", "Cast", "StopGradient"}
_CONDITIONALS = ("If", "StatelessIf")
_MOST_OPS = 100  # an average's formula is short, and a gradient's is not
_MOST_CONSTANT_VALUES = 2**20
#: Computes a number from the values of a formula's `unknowns`.
Term = Callable[[Mapping[str, float]], float]


class _Body(NamedTuple):
    """The ops of a graph, or of a branch of an If, with the tensors given as its `arguments`."""

    nodes: Mapping[str, tf.NodeDef]
    arguments: Mapping[str, "_Tensor"]
    #: "IF:FUNCTION:" for each If around it, which tells its ops from others of the same name.
    prefix: str = ""


class _Tensor(NamedTuple):
    """A tensor, as the ops of `body` spell it."""

    body: _Body
    name: str


@dataclass
class Formula:
    """What one op writes to `variable`."""

    variable: str
    result: Term = lambda _: math.nan
    #: The variables and other ops whose values it takes. For an op that chooses between two
    #: branches, a value below 1 means the first branch.
    unknowns: list[str] = field(default_factory=list)
    #: The names of all its ops, and of an If that it lies in.
    ops: set[str] = field(default_factory=set)


def formulas(graph_def: tf.GraphDef) -> Iterator[Formula]:
    """Yield a formula for each Assign, AssignAdd or AssignSub, also in the branches of an If."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    bodies = [_Body({node.name: node for node in graph_def.node}, {})]
    while bodies:
        body = bodies.pop()
        for node in body.nodes.values():
            bodies += [branch for branch, _ in _branches(node, body, functions)]
            if node.op.startswith("Assign") and (formula := _Reader(functions).read(node, body)):
                yield formula


def constant_value(node: tf.NodeDef) -> np.ndarray | None:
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


def _inputs(node: tf.NodeDef, body: _Body) -> list[_Tensor]:
    return [_Tensor(body, name) for name in node.input if not name.startswith("^")]


def _branches(
    node: tf.NodeDef, body: _Body, functions: Mapping[str, Any]
) -> list[tuple[_Body, list[_Tensor]]]:
    """Return the body and the results of each branch of an If. Other ops have none."""
    found = []
    for side in ("then_branch", "else_branch") if node.op in _CONDITIONALS else ():
        name = node.attr[side].func.name
        # A damaged file's function may call itself.
        if (function := functions.get(name)) and f":{name}:" not in body.prefix:
            names = [argument.name for argument in function.signature.input_arg]
            branch = _Body(
                {inner.name: inner for inner in function.node_def},
                dict(zip(names, _inputs(node, body)[1:], strict=False)),
                f"{body.prefix}{node.name}:{name}:",
            )
            results = (function.ret.get(each.name, "") for each in function.signature.output_arg)
            found.append((branch, [_Tensor(branch, result) for result in results]))
    return found


class _Reader:
    """Reads one formula."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self._functions = functions
        self._formula = Formula("")
        self._ops_left = _MOST_OPS

    def read(self, write: tf.NodeDef, body: _Body) -> Formula | None:
        """Return the formula of the op `write`, or None if it does not write to a variable."""
        inputs = _inputs(write, body)
        target = self._origin(inputs[0])[0] if inputs else None
        if target is None or target.op not in VARIABLE_OPS:
            return None
        self._formula.variable = target.name
        self._formula.ops.add(body.prefix.partition(":")[0])
        self._formula.result = self._term(_Tensor(body, write.name))
        return self._formula

    def _origin(self, tensor: _Tensor) -> tuple[tf.NodeDef | None, _Tensor]:
        """Return the op that made `tensor` and its output, before any that only pass it on."""
        passed = set()
        while True:
            body, name = tensor.body, tensor.name.partition(":")[0]
            if name in body.arguments:
                tensor = body.arguments[name]
                continue
            node, label = body.nodes.get(name), body.prefix + name
            self._formula.ops.add(label)
            inputs = _inputs(node, body) if node and node.op in READS else []
            if not inputs or label in passed:
                return node, tensor
            passed.add(label)
            tensor = inputs[0]

    def _term(self, tensor: _Tensor) -> Term:
        node, tensor = self._origin(tensor)
        if node is None:
            return lambda _: math.nan
        label, inputs = tensor.body.prefix + node.name, _inputs(node, tensor.body)
        is_scalar = node.op == "Const" and not node.attr["value"].tensor.tensor_shape.dim
        if is_scalar and (value := constant_value(node)) is not None:
            number = float(value)
            return lambda _: number
        self._ops_left -= 1
        compute, count = _ARITHMETIC.get(node.op, (None, None))
        if compute and count in (None, len(inputs)) and self._ops_left > 0:
            terms = [self._term(each) for each in inputs]
            return lambda values: compute(*(term(values) for term in terms))
        if label not in self._formula.unknowns:
            self._formula.unknowns.append(label)
        if self._ops_left > 0 and len(choices := self._choices(node, tensor)) == 2:
            first, second = map(self._term, choices)
            return lambda values: first(values) if values[label] < 1 else second(values)
        return operator.itemgetter(label)

    def _choices(self, node: tf.NodeDef, output: _Tensor) -> list[_Tensor]:
        """Return the tensors of which a `tf.where` or a `tf.cond` gives one as its `output`."""
        inputs = _inputs(node, output.body)
        if node.op in ("Select", "SelectV2"):
            return inputs[1:]
        if node.op in ("Merge", "RefMerge"):
            return inputs
        number = output.name.partition(":")[2].rpartition(":")[2]
        index = int(number) if number.isdecimal() else 0
        branches = _branches(node, output.body, self._functions)
        return [results[index] for _, results in branches if index < len(results)]
