"""The allowlist check that another program's graph must pass before any session runs it.

A saved graph is data, so it may compute and nothing else. `allowed_ops.txt` lists the ops that only
compute. Any other is refused, so an op that a later TensorFlow adds is refused until it is listed.
"""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.formats.text import read_lines
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Node
from graphkit.tf_private import op_definition

ALLOWED_OPS = frozenset(
    op for line in read_lines(Path(__file__).with_suffix(".txt")) for op in line.text.split()
)
PYTHON_OPS = frozenset(["PyFunc", "PyFuncStateless", "EagerPyFunc"])
_PRINT_STREAMS = (b"stdout", b"stderr", b"log(info)", b"log(warning)", b"log(error)")


class UnfitOpError(InputError):
    """The error for results that need an unsupported or forbidden op. The caller adds a remedy."""

    def __init__(self, graph: ModelGraph, name: str, op: str, reason: str) -> None:
        super().__init__(
            f"The results of {graph.label} need {graph.describe(name)}, an op of type {op}, "
            f"{reason}."
        )
        self.name, self.op = name, op


def checked_library(graph: ModelGraph, nodes: Iterable[Node], also: Collection[str] = ()) -> Any:
    """Raise `UnfitOpError` unless `nodes`, and all functions they can call, hold only allowed ops.

    `also` lists further op types to allow. Return the FunctionDefLibrary to import with the nodes.
    Every function that holds a refused op is left out of it, because Grappler may swap a called
    function for one that nothing calls.
    """
    library = graph.meta.graph_def.library
    names = {function.signature.name for function in library.function}

    def refusal(proto: tf.NodeDef) -> str | None:
        if any(name not in names for name in _functions_in(proto.attr.values())):
            return "which calls a function that the file lacks"
        if proto.op in also or (proto.op in names and op_definition(proto.op) is None):
            return None
        return _why_refused(proto, from_source=graph.code is not None)

    unfit: dict[str, tuple[str, str]] = {}  # by function: its first refused op, and the reason
    callees: dict[str, set[str]] = {name: set() for name in names}
    for function in library.function:
        for proto in function.node_def:
            callees[function.signature.name] |= _called_by(proto, names)
            if reason := refusal(proto):
                unfit.setdefault(function.signature.name, (proto.op, reason))
    for pair in library.gradient:
        callees.get(pair.function_name, set()).update({pair.gradient_func} & names)

    reached: set[str] = set()
    for node in nodes:
        # Folding changes a node's op and leaves its NodeDef as it was.
        proto = node.proto if node.proto.op == node.op else tf.NodeDef(op=node.op)
        if reason := refusal(proto):
            raise UnfitOpError(graph, node.name, node.op, reason)
        pending = list(_called_by(proto, names))
        while pending:
            if (name := pending.pop()) in unfit:
                raise UnfitOpError(graph, node.name, *unfit[name])
            if name not in reached:
                reached.add(name)
                pending += callees[name]

    kept = names - unfit.keys()
    return type(library)(
        function=[function for function in library.function if function.signature.name in kept],
        gradient=[p for p in library.gradient if {p.function_name, p.gradient_func} <= kept],
        registered_gradients=library.registered_gradients,
    )


def _why_refused(proto: tf.NodeDef, from_source: bool) -> str | None:
    """Return why an op may not run, as a clause that starts with "which", or None if it may.

    `from_source` says that the graph was traced from the user's code, and not read from a file.
    """
    definition = op_definition(proto.op)
    if definition is None:
        return "which this TensorFlow does not have"
    if proto.op == "PrintV2" and "output_stream" in proto.attr:
        return None if proto.attr["output_stream"].s in _PRINT_STREAMS else "which writes a file"
    if proto.op in ALLOWED_OPS:
        return None
    # The user's own code has run already, so it may call Python, and ops from its own libraries.
    is_custom = not (definition.is_stateful or hasattr(tf.raw_ops, proto.op))
    if from_source and (proto.op in PYTHON_OPS or is_custom):
        return None
    return "which has a state of its own, or reaches outside the graph to files or Python"


def _called_by(proto: tf.NodeDef, functions: Collection[str]) -> set[str]:
    """Return the names among `functions` that an op refers to, by its type or its attributes."""
    return {name for name in (proto.op, *_functions_in(proto.attr.values())) if name in functions}


def _functions_in(attributes: Iterable[tf.AttrValue]) -> Iterator[str]:
    """Yield the names of the functions in `attributes`, and in those functions' own attributes."""
    for attribute in attributes:
        for function in (attribute.func, *attribute.list.func):
            if function.name:
                yield function.name
                yield from _functions_in(function.attr.values())
