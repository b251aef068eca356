"""Changing the inputs of ops that are built already.

Towers are built one after another, each as if it were alone with the shared variables. What joins
them or sets them apart is wired in afterwards, so a stage's code cannot tell the difference.
"""

from collections.abc import Container, Iterator

import tensorflow.compat.v1 as tf

from graphkit import tf_private


def reroute(old: tf.Tensor, new: tf.Tensor, readers: Container[tf.Operation]) -> None:
    """Make each op in `readers` that has the input `old` read `new` instead."""
    for op in old.consumers():
        if op not in readers:
            continue
        for index, tensor in enumerate(list(op.inputs)):
            if tensor is old:
                tf_private.replace_input(op, index, new)


def ancestors(*ends: tf.Tensor | tf.Operation, controls: bool = False) -> set[tf.Operation]:
    """Return the ops that `ends` are computed from, including their own.

    With `controls`, control dependencies are followed too.
    """
    found: set[tf.Operation] = set()
    pending = [getattr(end, "op", end) for end in ends]
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += [tensor.op for tensor in op.inputs]
            if controls:
                pending += op.control_inputs
    return found


def is_conditional(op: tf.Operation) -> bool:
    """Return whether an op is in a branch or a loop, and so does not run exactly once per step."""
    return op.graph.building_function or tf_private.control_flow_context(op) is not None


def called_by(op: tf.Operation) -> Iterator[tf.Operation]:
    """Yield the ops in the bodies of a TensorFlow 2 loop, branch or call `op`, at any depth."""
    if op.type.endswith(("If", "While", "Case", "PartitionedCall")):
        for attribute in op.node_def.attr.values():
            for name in filter(None, [attribute.func.name, *(f.name for f in attribute.list.func)]):
                body = tf_private.function_body(op.graph, name)
                for inner in body.get_operations() if body else ():
                    yield inner
                    yield from called_by(inner)
