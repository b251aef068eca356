"""Writing an op's NodeDef as the NodeDefs of other ops that compute the same.

The graph that holds the op stays as it is. The last of the new nodes has the op's name, so whatever
reads, feeds or fetches the op needs no change.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.tf_private import create_op

#: For ops that are told the shape of their result, the input that holds it.
_SHAPE_INPUTS = {"BackpropInput": 0, "BackpropFilter": 1}


@dataclass(frozen=True)
class Rule:
    """A way to compute some ops of the given `types`, which have one output and no side effects."""

    name: str
    types: Collection[str]
    applies: Callable[[tf.Operation], bool]
    #: Given the op and stand-ins for its inputs in another graph, builds its result in that graph.
    build: Callable[[tf.Operation, Sequence[tf.Tensor]], tf.Tensor]


def substituted(op: tf.Operation, rules: Sequence[Rule]) -> list[tf.NodeDef]:
    """Return the nodes to run for `op`: its own, or those of the first rule that applies.

    The other rules are then tried on each of the new ops.
    """
    node = op.node_def
    rule = next((rule for rule in rules if node.op in rule.types and rule.applies(op)), None)
    if rule is None:
        return [node]
    with tf.Graph().as_default() as scratch, tf.name_scope(f"{node.name}/{rule.name}/"):
        given = [tf.placeholder(x.dtype.base_dtype, x.shape, "input") for x in op.inputs]
        result = rule.build(op, _with_known_shape(op, given))
    waits = [name for name in node.input if name.startswith("^")]
    nodes = [
        _identity(stand_in.op.name, stand_in.dtype, [source, *waits])
        for stand_in, source in zip(given, node.input, strict=False)
    ]
    others = [other for other in rules if other is not rule]
    for made in scratch.get_operations()[len(given) :]:
        nodes += substituted(made, others)
    for new in nodes:
        if not new.input:  # a constant must be in the same loop as the op
            new.input.append(f"^{given[0].op.name}")
    arrived = [f"^{stand_in.op.name}" for stand_in in given]  # so that a dead branch stays dead
    nodes.append(_identity(node.name, result.dtype, [result.name, *arrived]))
    for new in nodes:
        new.device = node.device
        if "_class" in node.attr:  # the ops that it must share a device with
            new.attr["_class"].CopyFrom(node.attr["_class"])
    return nodes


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
