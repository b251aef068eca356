"""Turning a graph's variables into constants, also where a loop or a branch reads them."""

from collections.abc import Sequence

import tensorflow.compat.v1 as tf

from graphkit.export.splicing import with_equivalents
from graphkit.graphdef.nodes import Node


def freeze(session: tf.Session, ends: Sequence[str]) -> tf.GraphDef:
    """Return the ops that the ops `ends` need, with `session`'s values in place of variables."""
    graph_def = _with_plain_lookups(session.graph.as_graph_def(add_shapes=True))
    frozen = tf.graph_util.convert_variables_to_constants(session, graph_def, list(ends))
    _drop_unused_functions(frozen)
    _correct_loop_shapes(frozen)
    return frozen


def _with_plain_lookups(graph_def: tf.GraphDef) -> tf.GraphDef:
    """Make functions read a whole variable before they gather from it.

    TensorFlow freezes the ops that do both at once only outside functions.
    """
    if not graph_def.library.function:
        return graph_def
    outside = {node.name for node in graph_def.node}

    def lookup(node: Node, handle: tf.Tensor, indices: tf.Tensor) -> tf.Tensor | None:
        if node.name in outside:
            return None
        table = tf.raw_ops.ReadVariableOp(resource=handle, dtype=node.attribute("dtype").type)
        if node.op == "ResourceGatherNd":
            return tf.gather_nd(table, indices)
        axis = node.attribute("batch_dims").i
        return tf.raw_ops.GatherV2(params=table, indices=indices, axis=axis, batch_dims=axis)

    return with_equivalents(graph_def, {"ResourceGather": lookup, "ResourceGatherNd": lookup})


def _drop_unused_functions(frozen: tf.GraphDef) -> None:
    """Remove the functions that no op of `frozen` calls.

    Freezing renames a loop's functions, and leaves unused ones that call them by their old names.
    """
    functions = {function.signature.name: function for function in frozen.library.function}
    used, pending = set[str](), list(frozen.node)
    while pending:
        node = pending.pop()
        called = (f.name for value in node.attr.values() for f in (value.func, *value.list.func))
        for name in {node.op, *called} & functions.keys() - used:
            used.add(name)
            pending += functions[name].node_def
    library = type(frozen.library)(
        function=[function for name, function in functions.items() if name in used],
        gradient=[g for g in frozen.library.gradient if {g.function_name, g.gradient_func} <= used],
    )
    frozen.library.CopyFrom(library)


def _correct_loop_shapes(frozen: tf.GraphDef) -> None:
    """Record the shapes that each While of `frozen` declares as those of its outputs.

    A loop hands on the variables that it reads. Freezing turns those into arrays, but leaves them
    recorded as scalar handles, and TensorFlow then refuses to import the graph.
    """
    for nodes in (frozen.node, *(function.node_def for function in frozen.library.function)):
        for node in nodes:
            if node.op in ("While", "StatelessWhile") and "_output_shapes" in node.attr:
                node.attr["_output_shapes"].CopyFrom(node.attr["output_shapes"])
