"""Inlining function calls, of which a model saved by TensorFlow 2 mostly consists.

An If becomes Switches and Merges, so that constant folding can decide it. Loops stay functions.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.nodes import input_name_converter
from graphkit.weights.graphs import MAX_NODES

_CALLS, _CONDITIONS = ("PartitionedCall", "StatefulPartitionedCall"), ("If", "StatelessIf")
_DEEPEST = 100  # calls within calls


def inlined(meta: tf.MetaGraphDef) -> tf.MetaGraphDef:
    """Return a copy of `meta` with its calls and Ifs inlined, or `meta` itself if it has none.

    Each call becomes an IdentityN of the same name, with the ops of its body scoped under that
    name.
    """
    if not any(node.op in (*_CALLS, *_CONDITIONS) for node in meta.graph_def.node):
        return meta
    result = tf.MetaGraphDef()
    result.CopyFrom(meta)
    functions = {f.signature.name: f for f in meta.graph_def.library.function}
    graph = result.graph_def
    depth: dict[str, int] = {}
    for node in graph.node:  # the list grows during the loop, so nested calls are inlined too
        if node.op not in (*_CALLS, *_CONDITIONS):
            continue
        before = len(graph.node)
        if before > MAX_NODES or depth.get(node.name, 0) > _DEEPEST:
            raise InputError(f"The function of {node.name[:80]} calls itself, or too many others.")
        try:
            _expand(graph, node, functions)
        except KeyError as error:
            raise InputError(
                f"The graph lacks {error}, which {node.name} needs. It is damaged."
            ) from None
        depth |= {new.name: depth.get(node.name, 0) + 1 for new in graph.node[before:]}
    return result


def _expand(graph: tf.GraphDef, call: tf.NodeDef, functions: dict[str, Any]) -> None:
    """Add the body of the call or If `call` to `graph`, and make `call` forward its results.

    `functions` holds the graph's FunctionDefs by name.
    """
    given = [text for text in call.input if not text.startswith("^")]
    waits = [text for text in call.input if text.startswith("^")]
    types, kind = list(call.attr["Tout"].list.type), call.op
    if kind in _CALLS:
        results, effects = _copy(graph, functions[call.attr["f"].func.name], call.name, given, [])
    else:
        predicate, *given = given

        def switch(name: str, value: str, dtype: int) -> str:
            node = graph.node.add(name=f"{call.name}/{name}", op="Switch", input=[value, predicate])
            node.attr["T"].type = dtype
            return node.name

        pivot, branches, effects = switch("pivot", predicate, tf.bool.as_datatype_enum), [], []
        pairs = zip(given, call.attr["Tin"].list.type, strict=True)
        switched = [switch(f"input_{n}", *pair) for n, pair in enumerate(pairs)]
        for taken, branch in enumerate(("else", "then")):
            start = graph.node.add(
                name=f"{call.name}/{branch}", op="Identity", input=[f"{pivot}:{taken}"]
            )
            start.attr["T"].type = tf.bool.as_datatype_enum
            function = functions[call.attr[f"{branch}_branch"].func.name]
            inputs = [f"{name}:{taken}" for name in switched]
            branches.append(_copy(graph, function, start.name, inputs, [f"^{start.name}"])[0])
        results = []
        for number, (dtype, *pair) in enumerate(zip(types, *branches, strict=True)):
            merge = graph.node.add(name=f"{call.name}/result_{number}", op="Merge", input=pair)
            merge.attr["T"].type, merge.attr["N"].i = dtype, 2
            results.append(merge.name)
    for key in [key for key in call.attr if key != "_output_shapes"]:
        del call.attr[key]
    call.op = "IdentityN" if results else "NoOp"
    call.input[:] = [*results, *effects, *waits]
    if results:
        call.attr["T"].list.type[:] = types


def _copy(
    graph: tf.GraphDef, function: Any, scope: str, given: Sequence[str], start: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Copy the FunctionDef's ops into `graph` under `scope`, with the tensors `given` as arguments.

    Ops without inputs get the control inputs `start`. Return the names of the results, and control
    inputs ("^name") for the function's side effects.
    """
    arguments = dict(zip((a.name for a in function.signature.input_arg), given, strict=True))
    convert_name = input_name_converter(function.node_def)

    def outside(text: str) -> str:
        if text.startswith("^"):
            return f"^{outside(text[1:]).partition(':')[0]}"
        return arguments.get(text) or f"{scope}/{convert_name(text)}"

    for node in function.node_def:
        new = graph.node.add()
        new.CopyFrom(node)
        new.name, new.input[:] = f"{scope}/{node.name}", [*map(outside, node.input)] or start
    results = [outside(function.ret[result.name]) for result in function.signature.output_arg]
    return results, [f"^{scope}/{name}" for name in sorted(function.control_ret.values())]
