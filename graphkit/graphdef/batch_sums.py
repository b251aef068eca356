"""How the terms of a loss grow with the batch, so that towers can give what the whole batch would.

A mean over examples stays as it is when the batch doubles, and a sum doubles. Which is which
follows from the graph at two batch sizes: the axes and constants that differ are the batch's.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.graphdef.copying import copy_program
from graphkit.graphdef.nodes import Node, Port
from graphkit.graphdef.ordering import ENTERS, EXITS, MERGES, SWITCHES, topologically_sorted
from graphkit.graphdef.program import INPUT, Program, input_node
from graphkit.graphdef.tensors import Shape

_ADDITIONS = ("Add", "AddV2", "AddN", "Sub")
_CHOICES = ("Maximum", "Minimum", "Select", "SelectV2", "ClipByValue", *MERGES)
_JOINS = ("Pack", "ConcatV2")
_DIVISIONS = ("RealDiv", "Div", "DivNoNan", "FloorDiv")
_PRODUCTS = ("Mul", "MulNoNan", "MatMul", "BatchMatMul", "BatchMatMulV2")
_SUMS = ("Sum", "L2Loss", "UnsortedSegmentSum")
_REDUCTIONS = (*_SUMS, "Mean", "Max", "Min")
#: Ops that are linear in their first input, and whose other inputs are shapes or indices.
_LINEAR = frozenset(
    [
        *("Identity", "Cast", "Neg", "CheckNumerics", "Reshape", "Squeeze", "ExpandDims", "Tile"),
        *("Transpose", "StridedSlice", "Slice", "GatherV2", "BroadcastTo", "Unpack", "Mean", "Sum"),
    ]
)
#: The power of its first input's factor by which an op's values grow.
_POWERS = {
    **dict.fromkeys([*_LINEAR, *ENTERS, *SWITCHES, *_REDUCTIONS], 1.0),
    **dict.fromkeys(["Abs", "Relu", "StopGradient", "NextIteration"], 1.0),
    **dict.fromkeys(["TensorArrayGatherV3", "TensorArrayReadV3", "TensorArrayWriteV3"], 1.0),
    **{"Square": 2.0, "L2Loss": 2.0, "Sqrt": 0.5, "Rsqrt": -0.5, "Reciprocal": -1.0},
}
#: Ops of a backward pass inside a loss, as in a gradient penalty. They are linear in the gradient.
_BACKWARD = re.compile("Grad(V[0-9])?$|Backprop")
#: The input that holds an op's values, where that is not the first.
_VALUES_AT = {"Fill": 1, "TensorArrayWriteV3": 2, "TensorArrayGatherV3": 2, "TensorArrayReadV3": 2}

#: The factor by which a tensor's values grow: one number, or one for each element of a shape.
#: None for a sum of parts that grow differently.
Factor = float | tuple[float, ...] | None


class UnclearGrowthError(Exception):
    """The graph does not show how the loss grows with the batch, at the op `args[0]`."""


@dataclass(frozen=True)
class Sized:
    """A graph's `nodes` and its tensors' static shapes, at one batch size."""

    nodes: Mapping[str, Node]
    shape: Callable[[Port], Shape | None]


def at_size(program: Program, inputs: Mapping[str, tf.TensorSpec], size: int) -> Sized:
    """Build a `program` that takes any batch size for `size`, to learn its shapes. Nothing runs.

    `inputs` has one example's spec for each of its inputs.
    """
    with tf.Graph().as_default() as scratch:
        with tf.name_scope("graphkit_given"):
            fed = {n: tf.placeholder(s.dtype, [size, *s.shape]) for n, s in inputs.items()}
            specs = {name: program.graph.variables[name] for name in program.variables}
            variables = {
                name: tf.Variable(tf.placeholder(spec.dtype, spec.shape), use_resource=True)
                for name, spec in specs.items()
            }
        copy_program(program, fed, variables)
    given = {input_node(name): tensor for name, tensor in fed.items()} | variables

    def shape(port: Port) -> Shape | None:
        with suppress(KeyError, ValueError):
            name = f"{port.node}:{port.output}"
            tensor = given[port.node] if port.node in given else scratch.get_tensor_by_name(name)
            return tuple(tensor.shape.as_list())
        return program.graph.view.shape(port)  # which may know a rank that the code had set

    return Sized(program.nodes, shape)


def loss_terms(
    share: Sized, whole: Sized, shares: int, loss: Port, scalings: Sequence[tuple[Port, int]]
) -> dict[Port, float]:
    """Split `loss` into terms that it is linear in, and return the factor that each one lacks.

    `whole` is the graph for a batch of `shares` times the size of `share`'s. A term times its
    factor is, on average, what it would be for the whole batch. The result is empty if all factors
    are 1. `scalings` are (a scalar, 1 or -1) for what the update multiplies or divides the
    gradients by.
    """
    found = []
    for guess in (True, False):
        growth = _Growth(share, whole, shares, guess)
        # A global norm brings in every weight's copy of the same scalar, which counts once.
        outer = math.prod({growth.of(port, 1.0) ** power for port, power in scalings})
        found.append(growth.terms(loss, outer * growth.size(loss)))
        if not growth.guessed:
            break
    if found[0] != found[-1]:
        raise UnclearGrowthError(growth.guessed[0])
    return found[0] if any(not math.isclose(f, 1, rel_tol=1e-4) for f in found[0].values()) else {}


class _Growth:
    """The factors by which each tensor's values and size grow from a share to the whole batch.

    Where a reduction may or may not remove the batch axis, `guess` says that it does. Such ops are
    listed in `guessed`.
    """

    def __init__(self, share: Sized, whole: Sized, shares: int, guess: bool) -> None:
        self._share, self._whole, self._shares, self._guess = share, whole, shares, guess
        self._nodes = topologically_sorted(dict(share.nodes))
        self.guessed: list[str] = []
        self._factors: dict[str, Factor] = {}
        self._constants: set[str] = set()
        #: The ops that have the batch in an axis of unknown size, if they have such an axis.
        self._batched: set[str] = set()
        # What leaves a loop depends on its back edge, which the first sweep comes to too late.
        for _ in range(2 if any(node.op in EXITS for node in self._nodes.values()) else 1):
            for name, node in self._nodes.items():
                self._batched |= {name} if self._is_batched(node) else set()
                self._factors[name] = self._factor(node)
                if self._factors[name] == 1 and self._is_constant(node):
                    self._constants.add(name)

    def of(self, port: Port, otherwise: Any = None) -> Any:
        """Return the one factor of all a tensor's values, or `otherwise` if it has none."""
        factor = self._factors.get(port.node, 1.0)
        return factor if isinstance(factor, float) else otherwise

    def size(self, port: Port) -> float:
        """Return the factor by which a tensor's number of elements grows."""
        node = self._nodes[port.node]
        axes = self._nodes[node.inputs[1].node] if node.op == "Sum" else None
        if axes and axes.op == "BroadcastGradientArgs":  # it sums a gradient down to that shape
            target = self._factors[axes.inputs[node.inputs[1].output].node]
            return math.prod(target, start=1.0) if isinstance(target, tuple) else 1.0
        return math.prod(self._axes(port))

    def terms(self, loss: Port, outer: float) -> dict[Port, float]:
        """Return the parts of `loss` that each grow by one factor, with that times `outer`."""
        found, pending = dict[Port, float](), [(loss, outer)]
        while pending:
            port, factor = pending.pop()
            node = self._nodes[port.node]
            if self.of(port) is not None or node.op in (*_CHOICES, *EXITS):
                factor *= self.of(port, 1.0)
                if not math.isclose(found.setdefault(port, factor), factor):
                    raise UnclearGrowthError(port.node)
            elif node.op in (*_ADDITIONS, *_JOINS):
                pending += [(part, factor) for part in self._operands(node)]
            else:
                mixed = next(part for part in node.inputs if self.of(part) is None)
                pending.append((mixed, factor * self._product(node)))
        return found

    def _factor(self, node: Node) -> Factor:
        """Return the factor of an op's values, given those of the ops before it."""
        if node.op == "Const":
            return self._of_constant(node)
        if node.op in ("Shape", "Size"):
            return (self._axes if node.op == "Shape" else self.size)(node.inputs[0])
        if node.op in EXITS:
            return self._after_loop(node)
        if node.op in (*_ADDITIONS, *_CHOICES, *_JOINS):
            return self._common(node)
        vector = self._factors.get(node.inputs[0].node) if node.inputs else None
        if isinstance(vector, tuple) and node.op != "Fill" and not _BACKWARD.search(node.op):
            return self._of_shape(node, vector)
        mixed = [port for port in self._powers(node) if self._factors.get(port.node, 1.0) is None]
        if not mixed:
            return self._product(node)
        is_linear = node.op in (*_LINEAR, *_PRODUCTS, *_DIVISIONS) and len(mixed) == 1
        # Any other function of such a sum has no one factor, and stays each tower's own.
        return None if is_linear and self._powers(node)[mixed[0]] == 1 else 1.0

    def _powers(self, node: Node) -> dict[Port, float]:
        """Return the power to which an op raises each of its inputs, if it is such a product."""
        if node.op in (*_PRODUCTS, *_DIVISIONS):
            left, right = node.inputs
            second = -1.0 if node.op in _DIVISIONS else 1.0
            return {left: 1 + second} if left == right else {left: 1.0, right: second}
        if node.op == "Pow" and (exponent := _value(self._nodes[node.inputs[1].node])).size == 1:
            return {node.inputs[0]: float(exponent.item())}
        if _BACKWARD.search(node.op):
            return dict.fromkeys(node.inputs, 1.0)
        if node.op in _POWERS or node.op in _VALUES_AT:
            return {node.inputs[_VALUES_AT.get(node.op, 0)]: _POWERS.get(node.op, 1.0)}
        return {}

    def _product(self, node: Node) -> float:
        """Return an op's factor from those of its inputs that have one, and from what it sums."""
        powers, made = self._powers(node).items(), Port(node.name)
        factor = math.prod((self.of(port, 1.0) ** power for port, power in powers), start=1.0)
        if node.op in _SUMS:
            return factor * max(1.0, self.size(node.inputs[0]) / self.size(made))
        if node.op == "MatMul":
            inner = self._axes(node.inputs[0])[0 if node.attribute("transpose_a").b else 1 :]
            return factor * (inner[0] if inner else 1.0)
        return factor

    def _operands(self, node: Node) -> Sequence[Port]:
        """Return the inputs whose values an addition, a choice or a join passes on."""
        if node.op in MERGES:
            return [p for p in node.inputs if "NextIteration" not in self._nodes[p.node].op]
        return node.inputs[node.op.startswith("Select") : -1 if node.op == "ConcatV2" else None]

    def _common(self, node: Node) -> Factor:
        """Return the factor that an op's operands share. A constant such as an epsilon has any."""
        operands = self._operands(node)
        if node.op in _JOINS and not tf.as_dtype(node.attribute("T").type).is_floating:
            parts = [self._factors.get(port.node, 1.0) or 1.0 for port in operands]
            return tuple(np.hstack(parts).tolist())
        factors = [self.of(port) for port in operands if port.node not in self._constants] or [1.0]
        if None in factors or not np.allclose(factors, factors[0]):
            return None
        is_outgrown = node.op in _ADDITIONS and len(factors) < len(operands) and factors[0] < 1
        return None if is_outgrown else factors[0]

    def _after_loop(self, leaving: Node) -> Factor:
        """Return the factor of what leaves a loop. A total grows with the number of iterations."""
        nodes = self._nodes
        value, condition = (nodes[port.node] for port in nodes[leaving.inputs[0].node].inputs)
        back = next(nodes[p.node] for p in value.inputs if p not in self._operands(value))
        if nodes[back.inputs[0].node].op not in _ADDITIONS:
            return self.of(back.inputs[0], 1.0)
        test = nodes[condition.inputs[0].node]
        limits = (self.of(port, 1.0) for port in test.inputs)
        return self.of(back.inputs[0], 1.0) * max(limits, default=1.0)

    def _of_constant(self, node: Node) -> Factor:
        other = self._whole.nodes.get(node.name, node)
        if other.op != node.op or other.attribute("value") == node.attribute("value"):
            return 1.0
        small, large = _value(node), _value(other)
        if small.dtype.kind == "i" and small.ndim == 1 and small.shape == large.shape:
            return tuple(float(b / a) if a else 1.0 for a, b in zip(small, large, strict=True))
        is_uniform = small.dtype.kind in "if" and small.size and not np.ptp(small) and small.any()
        return float(large.flat[0] / small.flat[0]) if is_uniform else 1.0

    def _of_shape(self, node: Node, vector: tuple[float, ...]) -> Factor:
        """Return the factor of an op on a shape, whose elements have the factors in `vector`."""
        if node.op in ("Identity", "Cast", *ENTERS, *SWITCHES):
            return vector
        if node.op == "Prod":
            return math.prod(vector, start=1.0)
        sources = [self._nodes[port.node] for port in node.inputs[1:3]]
        if sources and sources[0].op == "FloorMod":  # a mean's gradient takes (axes + rank) % rank
            shifted = self._nodes[sources[0].inputs[0].node]
            sources[0] = self._nodes[shifted.inputs[0].node] if shifted.inputs else shifted
        places = list(map(_value, sources))
        if node.op not in ("StridedSlice", "GatherV2") or not all(p.size for p in places):
            return 1.0
        if node.op == "GatherV2" or node.attribute("shrink_axis_mask").i:
            picked = [vector[i] if -len(vector) <= i < len(vector) else 1.0 for i in places[0].flat]
            return tuple(picked) if places[0].ndim and node.op == "GatherV2" else picked[0]
        start, end = (int(place.item()) for place in places)
        return vector[start : None if node.attribute("end_mask").i else end]

    def _axes(self, port: Port) -> tuple[float, ...]:
        """Return the factor by which each axis of a tensor grows, or one for an unknown rank."""
        small, large = self._share.shape(port), self._whole.shape(port)
        hidden = float(self._shares) if port.node in self._batched else 1.0
        if small is None or large is None or len(small) != len(large):
            return (hidden,)
        factors = [b / a if a and b else 1.0 for a, b in zip(small, large, strict=True)]
        if None in small and max(factors) == 1:
            factors[small.index(None)] = hidden
        return tuple(factors)

    def _is_batched(self, node: Node) -> bool:
        """Return whether an op's first axis of unknown size, if it has one, holds the batch."""
        if node.op not in _REDUCTIONS:
            return node.op == INPUT or any(self._holds_batch(node.inputs))
        given, left = self._share.shape(node.inputs[0]), self._share.shape(Port(node.name))
        if self.size(node.inputs[0]) == 1 or (left is not None and None not in left):
            return False
        if left is not None and given != self._whole.shape(node.inputs[0]):
            return False  # the batch was in an axis of known size, and so it still is if it is left
        if given is not None and left is not None and given.count(None) == left.count(None):
            return True
        axes = self._nodes[node.inputs[-1].node]
        if node.op == "L2Loss" or axes.op in (
            "Range",
            "BroadcastGradientArgs",
        ):  # all, or see `size`
            return False
        self.guessed.append(node.name)
        return not self._guess

    def _holds_batch(self, ports: Iterable[Port]) -> Iterable[bool]:
        for port in ports:
            factor = self._factors.get(port.node)
            yield self.size(port) > 1 or (isinstance(factor, tuple) and max(factor, default=1) > 1)

    def _is_constant(self, node: Node) -> bool:
        if node.op in ("Const", "ZerosLike", "OnesLike"):
            return True
        ports = self._operands(node) if node.op in MERGES else list(self._powers(node))
        return bool(ports) and all(port.node in self._constants for port in ports)


def _value(node: Node) -> np.ndarray:
    """Return the value of a Const, or an empty array for any other op."""
    return tf.make_ndarray(node.attribute("value").tensor) if node.op == "Const" else np.empty(0)
