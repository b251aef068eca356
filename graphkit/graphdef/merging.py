"""Joining two graphs of one model, such as an Estimator's for evaluation and for prediction."""

from collections.abc import Collection

import tensorflow.compat.v1 as tf

from graphkit.weights.frozen import VARIABLE_OPS


def merged(
    first: tf.MetaGraphDef, second: tf.MetaGraphDef, prefix: str, shared: Collection[str]
) -> tf.MetaGraphDef:
    """Return `first` with the ops of `second` added, under names that start with `prefix`.

    Variables and the ops named in `shared` keep their names, and so stand for those of `first` if
    that has them. The collections stay those of `first`.
    """
    meta = tf.MetaGraphDef()
    meta.CopyFrom(first)
    known = {node.name for node in first.graph_def.node}
    kept = {*shared, *(node.name for node in second.graph_def.node if node.op in VARIABLE_OPS)}

    def renamed(text: str) -> str:
        mark, name = ("^", text[1:]) if text.startswith("^") else ("", text)
        return text if name.partition(":")[0] in kept else mark + prefix + name

    for node in second.graph_def.node:
        if node.name not in kept or node.name not in known:
            copy = meta.graph_def.node.add()
            copy.CopyFrom(node)
            copy.name, copy.input[:] = renamed(node.name), map(renamed, node.input)
            copy.attr.pop("_class", None)
            if "frame_name" in copy.attr:
                copy.attr["frame_name"].s = prefix.encode() + copy.attr["frame_name"].s
    functions = {function.signature.name for function in first.graph_def.library.function}
    new = (f for f in second.graph_def.library.function if f.signature.name not in functions)
    meta.graph_def.library.function.extend(new)
    return meta
