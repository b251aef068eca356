"""Writing an op's NodeDef as the NodeDefs of other ops that compute the same.

The graph that holds the op stays as it is. The last of the new nodes has the op's name, so whatever
reads, feeds or fetches the op needs no change.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

import tensorflow.compat.v1 as tf

from graphkit.tf_private import create_op
from graphkit.tower.rewiring import ancestors

#: For ops that are told the shape of their result, the input that holds it.
_SHAPE_INPUTS = {"BackpropInput": 0, "BackpropFilter": 1}
_XLA = "_XlaCompile"
#: The attributes that say which ops must share a device, and which XLA compiles together.
_INHERITED = ("_class", "_Xla")


@dataclass(frozen=True)
class Rule:
    """A way to compute some ops of the given `types`, which have one output and no side effects."""

    name: str
    types: Collection[str]
    applies: Callable[[tf.Operation], bool]
    #: Given the op and stand-ins for its inputs in another graph, builds its result in that graph.
    #: Of the op, it may read only the type, the attributes and the tensors' shapes.
    build: Callable[[tf.Operation, Sequence[tf.Tensor]], tf.Tensor]
    #: Whether it only saves time in TensorFlow's own kernels, and so leaves XLA's ops alone.
    for_speed: bool = False
    #: Whether the other rules leave what it builds alone.
    is_last: bool = False


@dataclass(frozen=True)
class _Template:
    """What a rule built: `nodes` that compute the tensor `result` from the named `inputs`."""

    inputs: Sequence[tuple[str, tf.DType]]
    nodes: Sequence[tf.NodeDef]
    result: str
    dtype: tf.DType


class Rewriter:
    """Applies `rules` in their order. An op that one rule builds is given to the others."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self.types = {kind for rule in rules for kind in rule.types}
        # Models repeat their layers, and building ops takes far longer than copying their nodes.
        self._templates: dict[Hashable, _Template] = {}

    def nodes_of(self, op: tf.Operation, node: tf.NodeDef | None = None) -> list[tf.NodeDef]:
        """Return the nodes to run for `op`: its own, or those of the first rule that applies.

        `node` is the op's NodeDef, if that names its inputs otherwise than the op does.
        """
        node = op.node_def if node is None else node
        if node.op not in self.types or not (rule := self._rule_for(op, node)):
            return [node]
        marks = {name: value for name, value in node.attr.items() if name.startswith(_INHERITED)}
        key = (rule.name, _XLA in marks, _signature(op, node))
        if key not in self._templates:
            self._templates[key] = self._template(op, rule, _XLA in marks)
        nodes = _placed(self._templates[key], node, f"{node.name}/{rule.name}/")
        for new in nodes:
            new.device = node.device
            for name, value in marks.items():
                new.attr[name].CopyFrom(value)
        return nodes

    def _rule_for(self, op: tf.Operation, node: tf.NodeDef) -> Rule | None:
        is_compiled = _XLA in node.attr and node.attr[_XLA].b
        for rule in self._rules:
            if node.op in rule.types and not (is_compiled and rule.for_speed) and rule.applies(op):
                return rule
        return None

    def _template(self, op: tf.Operation, rule: Rule, is_marked: bool) -> _Template:
        with tf.Graph().as_default():
            given = [tf.placeholder(x.dtype.base_dtype, x.shape, "input") for x in op.inputs]
            result = rule.build(op, _with_known_shape(op, given))
        is_compiled = is_marked and op.get_attr(_XLA)
        rest = [r for r in self._rules if r is not rule and not (is_compiled and r.for_speed)]
        others = Rewriter([] if rule.is_last else rest)
        nodes = [n for made in _needed(result, given) for n in others.nodes_of(made)]
        for node in nodes:
            if not node.input:  # a constant must be in the same loop as the op
                node.input.append(f"^{given[0].op.name}")
            if node.op == "Transpose" and not result.dtype.is_complex:
                # Grappler cancels two inverse transposes around an Identity even if the second is
                # fetched, which then transposes once too often. It pairs only ops of one type.
                node.op = "ConjugateTranspose"
        return _Template([(x.op.name, x.dtype) for x in given], nodes, result.name, result.dtype)


def _needed(result: tf.Tensor, given: Sequence[tf.Tensor]) -> list[tf.Operation]:
    """Return the ops that compute `result` from the tensors `given`, each after its inputs."""
    needed = {result.op, *ancestors(result, controls=True)} - {x.op for x in given}
    earlier = {
        op: [*(x.op for x in op.inputs), *op.control_inputs]
        for op in result.graph.get_operations()
        if op in needed
    }
    return [op for op in TopologicalSorter(earlier).static_order() if op in needed]


def _signature(op: tf.Operation, node: tf.NodeDef) -> Hashable:
    """Return all that a rule's `build` may depend on: the op's type, attributes and shapes."""
    attributes = [(n, v.SerializeToString()) for n, v in node.attr.items() if n[0] != "_"]
    return node.op, *sorted(attributes), *(str(x.shape) for x in (*op.inputs, *op.outputs))


def _placed(template: _Template, node: tf.NodeDef, prefix: str) -> list[tf.NodeDef]:
    """Return the template's nodes in the place of `node`, with `prefix` before their names."""
    waits = [name for name in node.input if name.startswith("^")]
    nodes = [
        _identity(prefix + name, dtype, [source, *waits])
        for (name, dtype), source in zip(template.inputs, node.input, strict=False)
    ]
    for original in template.nodes:
        inputs = [f"^{prefix}{n[1:]}" if n[0] == "^" else prefix + n for n in original.input]
        name = prefix + original.name
        nodes.append(tf.NodeDef(name=name, op=original.op, input=inputs, attr=original.attr))
    # Waiting for every input keeps the result dead in a branch that is not taken.
    arrived = [f"^{prefix}{name}" for name, _ in template.inputs]
    return [*nodes, _identity(node.name, template.dtype, [prefix + template.result, *arrived])]


def rebuilt(
    op: tf.Operation, inputs: Sequence[tf.Tensor], changed: Mapping[str, tf.AttrValue]
) -> tf.Tensor:
    """Return the output of an op like `op` on other `inputs`, with some attributes `changed`."""
    kept = {name: value for name, value in op.node_def.attr.items() if not name.startswith("_")}
    changes = {name: value for name, value in changed.items() if not name.startswith("_")}
    return create_op(inputs[0].graph, op.type, inputs, op.type, kept | changes).outputs[0]


def _with_known_shape(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Return `inputs`, with a constant for one that holds the result's shape, if that is known."""
    given, shape = list(inputs), op.outputs[0].shape
    for kind, index in _SHAPE_INPUTS.items():
        if kind in op.type and shape.is_fully_defined():
            given[index] = tf.constant(shape.as_list(), inputs[index].dtype)
    return given


def _identity(name: str, dtype: tf.DType, inputs: Sequence[str]) -> tf.NodeDef:
    kind = tf.AttrValue(type=dtype.as_datatype_enum)
    return tf.NodeDef(name=name, op="Identity", input=inputs, attr={"T": kind})
