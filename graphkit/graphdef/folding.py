"""Constant folding of scalars, to decide which branches run and whether a dropout is active."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.graphdef.nodes import Node, Port, dtype_of, shape_of
from graphkit.graphdef.ordering import (
    ENTERS,
    MERGES,
    SWITCHES,
    Nodes,
    is_loop_merge,
    needed_for,
    topologically_sorted,
)

#: Stands for a RandomUniform whose numbers cannot matter.
ZEROS = "_Zeros"
_SAME = frozenset(["Identity", "RefIdentity", "StopGradient", "Squeeze", "ReadVariableOp"])
_FOLDED_TYPES = (tf.bool, tf.int32, tf.int64, tf.float32, tf.float64, tf.string)
_COMPARISONS = ("Equal", "NotEqual")  # all that is folded of strings
_ADDS = ("Add", "AddV2")
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_ADDS, np.add),
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": lambda a, b: a / b if b else None,
    "LogicalNot": np.logical_not,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
}


class Folded:
    """The nodes `given` after constant folding: `nodes` lacks the branches that never run.

    Both `given` and `nodes` are in topological order.
    """

    def __init__(self, given: Nodes) -> None:
        self.nodes: Nodes = {}
        #: The scalars that are the same in every run.
        self.values: dict[str, Any] = {}
        self._given = given
        self._taken: dict[str, int] = {}
        for name, node in given.items():
            if folded := self._fold(node):
                self.nodes[name] = folded
                if (value := self._value(folded)) is not None:
                    self.values[name] = value
        self.dropouts = list(_dropouts(self.nodes, self.values))
        # The masks `uniform >= 0` and `floor(1 + uniform)` are all ones whatever the random
        # numbers are, so zeros can replace those numbers.
        self.unused_random_ops = [
            random_op
            for random_op, level, keeps_all in self.dropouts
            if self.values.get(level.node) == keeps_all
        ]
        for name in self.unused_random_ops:
            self.nodes[name] = replace(self.nodes[name], op=ZEROS)

    def port(self, port: Port) -> Port | None:
        """Return the tensor that stands for `port` after folding, or None in a dead branch."""
        if port.node in self._taken:
            return Port(port.node) if port.output == self._taken[port.node] else None
        return port if port.node in self.nodes else None

    def _fold(self, node: Node) -> Node | None:
        """Return `node` simplified by the constants known so far, or None if it never runs."""
        inputs = [self.port(port) for port in node.inputs]
        live = tuple(port for port in inputs if port)
        if is_loop_merge(self._given, node):
            return node if live else None
        if node.op in MERGES and live:
            controls = tuple(name for name in node.controls if name in self.nodes)
            op = "Identity" if len(live) == 1 else node.op
            return replace(node, op=op, inputs=live, controls=controls)
        if len(live) < len(inputs) or any(name not in self.nodes for name in node.controls):
            return None
        if node.op in SWITCHES and live[1].node in self.values:
            self._taken[node.name] = int(bool(self.values[live[1].node]))
            return replace(node, op="Identity", inputs=live[:1])
        if node.op in ("Select", "SelectV2") and live[0].node in self.values:
            chosen = live[1 if self.values[live[0].node] else 2]
            if node.op == "Select" or _same_shape(self._given[chosen.node], chosen.output, node):
                return replace(node, op="Identity", inputs=(chosen,))
        return node if live == node.inputs else replace(node, inputs=live)

    def _value(self, node: Node) -> Any:
        """Return the value of `node` if it is a constant scalar, and otherwise None.

        The value is a NumPy scalar or an array of shape ().
        """
        if node.op == "Const":
            tensor = node.proto.attr["value"].tensor
            is_number = dtype_of(tensor.dtype) in _FOLDED_TYPES
            is_scalar = is_number and shape_of(tensor.tensor_shape) == ()
            return tf.make_ndarray(tensor) if is_scalar else None
        known = [self.values.get(port.node) for port in node.inputs]
        is_invariant = node.op in ENTERS and node.attribute("is_constant").b
        if node.op in _SAME or node.op in SWITCHES or is_invariant:
            return known[0]
        if any(value is None for value in known):
            return None
        if node.op == "Cast":
            return np.asarray(known[0]).astype(
                tf.as_dtype(node.attribute("DstT").type).as_numpy_dtype
            )
        is_text = any(np.asarray(value).dtype == object for value in known)
        is_known = node.op in (_COMPARISONS if is_text else _ARITHMETIC)
        return _ARITHMETIC[node.op](*known) if is_known else None


def _same_shape(source: Node, output: int, node: Node) -> bool:
    """Return whether the file records one shape for an `output` of `source` and for `node`.

    Only then is it known that `node` does not broadcast it.
    """
    first, second = (each.attribute("_output_shapes") for each in (source, node))
    if not (first and second and output < len(first.list.shape) and second.list.shape):
        return False
    return shape_of(first.list.shape[output]) == shape_of(second.list.shape[0]) is not None


def _dropouts(nodes: Nodes, values: Mapping[str, Any]) -> Iterator[tuple[str, Port, float]]:
    """Yield (RandomUniform's name, level tensor, level that drops nothing) for each dropout mask.

    The level is a drop rate (0 drops nothing) or a keep probability (1 drops nothing). `values`
    holds the known constant scalars, by op name.
    """
    readers = Counter(port.node for node in nodes.values() for port in node.inputs)

    def random_op_behind(port: Port) -> str | None:
        """Return the RandomUniform that `port` comes from, or None if anything else reads it.

        The search passes through the "times 1 plus 0" that `random_uniform` adds.
        """
        node = nodes[port.node]
        if readers[node.name] > 1:
            return None
        neutral = 1 if node.op == "Mul" else 0 if node.op in _ADDS else None
        if neutral is not None and values.get(node.inputs[1].node) == neutral:
            return random_op_behind(node.inputs[0])
        return node.name if node.op == "RandomUniform" else None

    for node in nodes.values():
        if node.op == "GreaterEqual" and (random_op := random_op_behind(node.inputs[0])):
            yield random_op, node.inputs[1], 0.0
        elif node.op == "Floor" and (total := nodes[node.inputs[0].node]).op in _ADDS:
            for level, noise in (total.inputs, total.inputs[::-1]):
                if readers[total.name] == 1 and (random_op := random_op_behind(noise)):
                    yield random_op, level, 1.0


def scalar_value(nodes: Mapping[str, Node], port: Port) -> Any:
    """Return the value of a scalar tensor among `nodes`, or None if it is not a constant."""
    return Folded(topologically_sorted(needed_for(nodes, [port.node]))).values.get(port.node)
