"""Keeping a CPU's session from holding on to tensors that it could do without."""

from collections.abc import Sequence

import tensorflow.compat.v1 as tf

from graphkit.runtime import core_count

_LARGE = 2**18  # values


def fills_large_variable(op: tf.Operation) -> bool:
    """Return whether a Fill op is the initial value of a large variable, such as a slot.

    Grappler would fold it into a constant, whose kernel keeps it until the session closes.
    """
    is_large = (op.outputs[0].shape.num_elements() or 0) >= _LARGE
    return is_large and "/Initializer/" in op.name


def unfolded(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """Fill with a value that could be fed, and which therefore is no constant to Grappler."""
    shape, value = inputs
    return tf.fill(shape, tf.placeholder_with_default(value, []))


def limit_backward_loops(nodes: Sequence[tf.NodeDef]) -> None:
    """Let a loop's gradient work on about as many iterations at once as there are cores.

    A recurrent net's iterations each make a gradient of its weights, faster than those are summed.
    """
    for node in nodes:
        if node.op in ("Enter", "RefEnter") and b"gradients" in node.attr["frame_name"].s:
            iterations = node.attr["parallel_iterations"]
            iterations.i = min(iterations.i, core_count() + 1)
