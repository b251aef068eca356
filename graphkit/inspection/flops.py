"""Counting arithmetic: two operations for each multiply-add of a convolution or matrix product.

TensorFlow's profiler misses the gradients of 3-D convolutions, which are most of a cost volume.
"""

import math
import re

from graphkit.graphdef.nodes import GraphView, Node, Port, element_count
from graphkit.graphdef.tensors import Shape

_CONVOLUTION = re.compile(r"(Conv[23]D|DepthwiseConv2dNative)(Backprop(Input|Filter)(V2)?)?")
_PRODUCT = re.compile(r"MatMul|BatchMatMul(V[23])?")


def op_flops(view: GraphView, node: Node) -> int | None:
    """Return the FLOPs of one run of `node`, or None if the shapes that decide them are unknown.

    Only convolutions and matrix products count. Functions that the op calls count once, even as the
    body of a loop.
    """
    counts = [_own_flops(view, node)]
    counts += [_own_flops(body, n) for body in view.called_by(node) for n in body.nodes.values()]
    return None if None in counts else sum(count or 0 for count in counts)


def _own_flops(view: GraphView, node: Node) -> int | None:
    """Return an op's FLOPs without the functions that it calls, or None if shapes are unknown."""
    convolution = _CONVOLUTION.fullmatch(node.op)
    if not (convolution or _PRODUCT.fullmatch(node.op) or node.op == "Einsum"):
        return 0
    inputs = [view.shape(port) for port in node.inputs]
    result = view.shape(Port(node.name))
    if node.op == "Einsum":
        return _einsum(node, inputs)
    if len(inputs) < (3 if convolution and convolution[2] else 2):
        return None
    if convolution:
        kernel = result if convolution[3] == "Filter" else inputs[1]
        outputs = inputs[2] if convolution[2] else result
        depth = -2 if node.op.startswith("Depthwise") else -1
        return _product(outputs, kernel and kernel[:depth])
    flipped = node.attribute("transpose_b" if node.op == "MatMul" else "adj_y")
    right = inputs[1] or ()
    return _product(result, right[-1:] if flipped and flipped.b else right[-2:-1])


def _product(outputs: Shape | None, summed: Shape | None) -> int | None:
    """Return the FLOPs of a result of shape `outputs`, or None if a size is unknown.

    Each element of the result is a sum of products over axes with the sizes `summed`.
    """
    count = element_count(outputs)
    if count is None or not summed or None in summed:
        return None
    return 2 * count * math.prod(size or 0 for size in summed)


def _einsum(node: Node, inputs: list[Shape | None]) -> int | None:
    """Return the FLOPs of an Einsum of two `inputs`; 0 for any other, None for unknown shapes.

    `inputs` are the shapes of the node's operands in order, with None for an unknown rank.
    """
    equation = node.attribute("equation")
    terms = equation.s.decode(errors="replace").partition("->")[0].split(",") if equation else []
    if len(terms) != 2:
        return 0
    sizes: dict[str | int, int | None] = {}
    for term, shape in zip(terms, inputs, strict=False):
        if shape is None:
            return None
        before, _, after = term.partition("...")
        spanned = range(len(shape) - len(before) - len(after), 0, -1)
        labels: list[str | int] = [*before, *spanned, *after]
        for label, size in zip(labels, shape, strict=False):
            if sizes.get(label) in (None, 1):
                sizes[label] = size
    return _product(tuple(sizes.values()), (1,))
