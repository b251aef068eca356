"""Replacing ops inside functions, which hold the bodies of TensorFlow 2's loops and branches."""

from collections.abc import Callable, Mapping
from typing import Any

from graphkit.kernels.substitution import Rewriter
from graphkit.tf_private import op_definition
from graphkit.tf_private.sessions import body_of


def substitute_in(function: Any, rewriter_for: Callable[[str], Rewriter]) -> None:
    """Edit the FunctionDef `function`, whose callees are in the default graph.

    `rewriter_for(device)` gives the rules for an op on that device. In a function, a tensor's name
    is "node:output_name:index", where a graph has "node:index".
    """
    found = [node for node in function.node_def if node.op in rewriter_for(node.device).types]
    if not found:
        return
    body, renamed = body_of(function), {}
    for node in found:
        op = body.get_operation_by_name(node.name)
        *inner, last = rewriter_for(node.device).nodes_of(op, node)
        if not inner:
            continue
        types = {new.name: new.op for new in inner}
        for new in (*inner, last):
            new.input[:] = [_in_function(name, types) for name in new.input]
        renamed[_in_function(node.name, {node.name: node.op})] = f"{node.name}:output:0"
        node.CopyFrom(last)
        function.node_def.extend(inner)
    for node in function.node_def:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    function.ret.update({key: renamed.get(name, name) for key, name in function.ret.items()})


def _in_function(tensor: str, types: Mapping[str, str]) -> str:
    """Return a function's name for `tensor`, if `types` has the type of its node."""
    node, _, index = tensor.partition(":")
    if node not in types:
        return tensor
    outputs, number = op_definition(types[node]).output_arg, int(index or 0)
    if len(outputs) == 1:  # which may be a list
        return f"{node}:{outputs[0].name}:{number}"
    return f"{node}:{outputs[number].name}:0"
