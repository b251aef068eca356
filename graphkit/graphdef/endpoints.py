"""Guessing the inputs and outputs of another program's graph."""

import re

from graphkit.graphdef.nodes import GraphView, Node, Port
from graphkit.graphdef.tensors import Endpoint

_SOURCES = re.compile(r"Placeholder\w*|QueueDequeue\w*|IteratorGetNext\w*|_Recv")
_HOUSEKEEPING_OPS = re.compile(
    r"NoOp|Const|Assert|_\w+|\w*Summary\w*|(Save|Restore|MergeV2|Queue|Placeholder|Variable)\w*"
    r"|VarHandleOp|VarIsInitializedOp|IsVariableInitialized|MakeIterator|Iterator\w*"
)
_HOUSEKEEPING_SCOPES = re.compile(r"(^|/)(gradients|save|report_uninitialized_\w+?)(_[0-9]+)?/")
_LEFTOVERS = frozenset(["Switch", "RefSwitch", "Merge", "Exit", "NextIteration", "Shape"])
_OUTPUT_NAME = re.compile(r"output|pred|logit|prob|softmax|score", re.IGNORECASE)


def endpoint(view: GraphView, node: Node) -> Endpoint:
    """Return the name, shape and dtype of a node's first output."""
    dtype = view.dtype(Port(node.name))
    return Endpoint(node.name, view.shape(Port(node.name)), dtype.name if dtype else None)


def likely_inputs(view: GraphView) -> list[Node]:
    """Return the ops that bring data in: placeholders, dequeues and iterators' outputs."""
    return [
        node
        for node in view.nodes.values()
        if _SOURCES.fullmatch(node.op) and not _HOUSEKEEPING_SCOPES.search(node.name)
    ]


def is_named_like_output(node: Node) -> bool:
    """Return whether an op is named like a model's output, such as `logits` or `prediction`."""
    last = node.name.rpartition("/")[2]
    return _OUTPUT_NAME.search(last) is not None and not last.startswith("pred_id")


def likely_outputs(view: GraphView) -> list[Node]:
    """Return the ops that may be the model's outputs, with those named like one first.

    They are the ops that only training, saving and summaries consume. In a training graph the
    prediction also feeds the loss, so there a name such as `logits` is enough.
    """
    inputs = [node.name for node in likely_inputs(view)]
    fed = view.descendants(inputs) if inputs else view.nodes.keys()
    trained = view.descendants(name for name in view.nodes if view.written_by(name))

    def is_model(name: str) -> bool:
        return not (
            _HOUSEKEEPING_OPS.fullmatch(view.nodes[name].op)
            or _HOUSEKEEPING_SCOPES.search(name)
            or view.written_by(name)
        )

    found = []
    for name, node in view.nodes.items():
        if name not in fed or node.op in _LEFTOVERS or not is_model(name):
            continue
        is_end = not any(map(is_model, view.consumers.get(name, ())))
        if (trained and is_named_like_output(node)) or (is_end and name not in trained):
            found.append(node)
    return sorted(found, key=lambda node: not is_named_like_output(node))
