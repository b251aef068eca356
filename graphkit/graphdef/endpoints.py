"""Where a foreign graph is likely fed, and what it is likely asked for."""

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
_TELLING_NAME = re.compile(r"output|pred|logit|prob|softmax|score", re.IGNORECASE)


def endpoint(view: GraphView, node: Node) -> Endpoint:
    dtype = view.dtype(Port(node.name))
    return Endpoint(node.name, view.shape(Port(node.name)), dtype.name if dtype else None)


def likely_inputs(view: GraphView) -> list[Node]:
    """Placeholders, and what comes out of queues and iterators."""
    return [
        node
        for node in view.nodes.values()
        if _SOURCES.fullmatch(node.op) and not _HOUSEKEEPING_SCOPES.search(node.name)
    ]


def is_telling(node: Node) -> bool:
    """Whether an op is named like a model's result."""
    last = node.name.rpartition("/")[2]
    return _TELLING_NAME.search(last) is not None and not last.startswith("pred_id")


def likely_outputs(view: GraphView) -> list[Node]:
    """Results that only training and saving use, those with a telling name first.

    In a training graph the prediction feeds the loss, so a telling name is also enough.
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
        if (trained and is_telling(node)) or (is_end and name not in trained):
            found.append(node)
    return sorted(found, key=lambda node: not is_telling(node))
