"""What a traced function's gradients are: its backward passes, and its custom gradients."""

from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.graphdef.model_graph import BackwardPass, CustomGradient, Gradient
from graphkit.graphdef.nodes import Port
from graphkit.tf1_shim.recording import Differentiation
from graphkit.tf_private import get_gradient_function


def passes_of(calls: Sequence[Differentiation], scratch: tf.Graph) -> list[BackwardPass]:
    """Return the backward pass of each of `calls` that differentiated by variables of `scratch`.

    That must be the default graph. A pass from several tensors, or with given weights for them,
    gets a loss with the same gradients.
    """
    passes = []
    for call in calls:
        gradients = {
            variable.name: _ports(gradient)
            for x, gradient in zip(call.xs, call.gradients, strict=True)
            if gradient is not None and (variable := _variable(x)) and variable.graph is scratch
        }
        if gradients:
            passes.append(BackwardPass(None if call.stop_gradients else _loss(call), gradients))
    return passes


def _variable(x: Any) -> tf.Operation | None:
    """Return the op of the variable that `x` is or reads, or None for any other tensor."""
    op = x.op
    while op.type in ("Identity", "ReadVariableOp"):
        op = op.inputs[0].op
    return op if op.type in ("VariableV2", "VarHandleOp") else None


def _ports(gradient: tf.Tensor | tf.IndexedSlices) -> Gradient:
    if isinstance(gradient, tf.IndexedSlices):
        return Gradient(Port.parse(gradient.values.name), Port.parse(gradient.indices.name))
    return Gradient(Port.parse(gradient.name))


def _loss(call: Differentiation) -> Port:
    """Return the tensor whose sum `call` differentiated, building it if that took several."""
    with tf.control_dependencies(None), tf.name_scope("graphkit/minimised/"):
        terms = [
            tf.convert_to_tensor(y) if weight is None else y * tf.stop_gradient(weight)
            for y, weight in zip(call.ys, call.grad_ys, strict=True)
        ]
        total = terms[0] if len(terms) == 1 else tf.add_n(list(map(tf.reduce_sum, terms)))
    return Port.parse(total.name)


def custom_gradients(scratch: tf.Graph) -> dict[str, CustomGradient]:
    """Build each `tf.custom_gradient`'s backward pass in `scratch`, and return them by op name.

    The gradient functions capture tensors of the scratch graph, so they have to run there.
    """
    found = {}
    for op in scratch.get_operations():
        if op.type == "IdentityN" and "_gradient_op_type" in op.node_def.attr:
            with scratch.control_dependencies(None), tf.name_scope(f"{op.name}/backward"):
                arguments = [tf.placeholder(output.dtype, output.shape) for output in op.outputs]
                results = get_gradient_function(op)(op, *arguments)
                tensors = [None if r is None else tf.convert_to_tensor(r) for r in results]
            ports = [None if tensor is None else Port.parse(tensor.name) for tensor in tensors]
            found[op.name] = CustomGradient([argument.op.name for argument in arguments], ports)
    return found
