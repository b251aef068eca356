"""Replacing single ops of a GraphDef by others that compute the same, in its functions too."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.graphdef.nodes import GraphView, Node, Port
from graphkit.graphdef.ordering import SWITCHES
from graphkit.tf_private import op_definition

#: Takes an op and its input tensors, and builds its outputs. None leaves that op as it is.
Equivalent = Callable[..., tf.Tensor | Sequence[tf.Tensor] | None]
_MOST_CONSTANT_VALUES = 16  # enough for an axis or a shape, whose value an equivalent may need


def with_equivalents(graph_def: tf.GraphDef, equivalents: Mapping[str, Equivalent]) -> tf.GraphDef:
    """Return a copy of `graph_def` with each op whose type is in `equivalents` replaced.

    Tensors keep their names. If nothing is replaced, `graph_def` itself is returned.
    """
    view, result = GraphView(graph_def), tf.GraphDef()
    result.CopyFrom(graph_def)
    is_changed = bool(_replace_in(view, result.node, equivalents, _name_in_graph))
    for function in result.library.function:
        body = view.functions[function.signature.name]
        replaced = _replace_in(body, function.node_def, equivalents, _name_in_function)
        _rename_results(function, body, replaced)
        is_changed |= bool(replaced)
    return result if is_changed else graph_def


def _replace_in(
    view: GraphView,
    protos: Any,
    equivalents: Mapping[str, Equivalent],
    name_of: Callable[[tf.Tensor], str],
) -> list[str]:
    """Edit the NodeDefs `protos`, which `view` indexes, and return the replaced ops' names.

    Each becomes an Identity, or an IdentityN, of new ops. `name_of` spells a tensor as an input.
    """
    replaced = []
    has_switches = any(node.op in SWITCHES for node in view.nodes.values())
    for proto in [proto for proto in protos if proto.op in equivalents]:
        node = view.nodes[proto.name]
        with tf.Graph().as_default() as scratch, scratch.name_scope(f"{node.name}/equivalent/"):
            given = [_stand_in(view, port) for port in node.inputs]
            # In a loop or a branch, a constant must wait for an op that is inside it too.
            anchor = tf.identity(given[0], "anchor").op
            built = equivalents[node.op](node, *given)
        if built is None:
            continue
        outputs = [built] if isinstance(built, tf.Tensor) else list(built)
        outside = dict(zip((t.name for t in given), proto.input, strict=False))
        for op in scratch.get_operations():
            if op.outputs[0].name in outside:
                continue
            new = protos.add()
            new.CopyFrom(op.node_def)
            new.input[:] = [outside.get(t.name) or name_of(t) for t in op.inputs]
            if op is anchor:
                new.input.extend(f"^{name}" for name in node.controls)
            elif has_switches and all(t.name in outside for t in op.inputs):
                new.input.append(f"^{anchor.name}")
        proto.input[: len(node.inputs)] = [outside.get(t.name) or name_of(t) for t in outputs]
        _make_identity(proto, outputs)
        replaced.append(node.name)
    return replaced


def _stand_in(view: GraphView, port: Port) -> tf.Tensor:
    """Return a tensor of the default graph that is like `port`: a small constant, or any value."""
    source = view.origin(port)
    if source and source.op == "Const":
        tensor = source.attribute("value").tensor
        if math.prod(dim.size for dim in tensor.tensor_shape.dim) <= _MOST_CONSTANT_VALUES:
            return tf.constant(tf.make_ndarray(tensor), tensor.dtype)
    node = view.nodes[port.node]
    dtype = view.dtype(port) or tf.as_dtype(node.proto.attr["T"].type)
    return tf.placeholder(dtype, view.shape(port))


def _make_identity(proto: tf.NodeDef, outputs: Sequence[tf.Tensor]) -> None:
    """Turn `proto` into an op that hands on its inputs, which are like `outputs`."""
    for name in [name for name in proto.attr if name != "_output_shapes"]:
        del proto.attr[name]
    types = [tensor.dtype.as_datatype_enum for tensor in outputs]
    if len(types) == 1:
        proto.op, proto.attr["T"].type = "Identity", types[0]
    else:
        proto.op = "IdentityN"
        proto.attr["T"].list.type[:] = types


def _name_in_graph(tensor: tf.Tensor) -> str:
    return str(Port.parse(tensor.name))


def _name_in_function(tensor: tf.Tensor) -> str:
    """Return a tensor's name as "OP:RESULT:INDEX", the form that a function's body uses."""
    results, index = op_definition(tensor.op.type).output_arg, tensor.value_index
    result, place = (results[0], index) if len(results) == 1 else (results[index], 0)
    return f"{tensor.op.name}:{result.name}:{place}"


def _rename_results(function: Any, before: GraphView, replaced: Sequence[str]) -> None:
    """Make a FunctionDef refer to the `replaced` ops' outputs by their names in an Identity."""
    nodes: list[Node] = [before.nodes[name] for name in replaced]
    names = {
        f"{node.name}:{result.name}:0": f"{node.name}:output:{index}"
        for node in nodes
        for index, result in enumerate(op_definition(node.op).output_arg)
    }
    for proto in function.node_def:
        proto.input[:] = [names.get(text, text) for text in proto.input]
    for key, text in list(function.ret.items()):
        function.ret[key] = names.get(text, text)
