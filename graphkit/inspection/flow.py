"""The tensors that flow between a graph's ops."""

from collections.abc import Iterator

from graphkit.graphdef.nodes import GraphView, Port, shape_of
from graphkit.inspection.report import Edge
from graphkit.inspection.traffic import Runs, crossings, nccl_links, values_used

_NCCL = -1  # stands in for the output index of an NCCL link
_READS = ("ReadVariableOp", "ResourceGather")
_SMALL_CONSTANT_BYTES = 64  # axes, strides and the like, which would hide everything else


def edges(view: GraphView, runs: Runs) -> Iterator[Edge]:
    """Yield an `Edge` for each tensor that an op reads, and for each link of an NCCL ring.

    Small constants are left out, and so are edges from a step's ops to ops outside `runs`, such as
    a saver's. Both would clutter the diagram. `runs` has (names of the ops, times run per step) for
    each `Session.run` of a step.
    """
    step = {name for run, _ in runs for name in run}
    sent: dict[tuple[object, str], int] = {}
    for run, count in runs:
        for crossing in crossings(view, run):
            sent[crossing] = sent.get(crossing, 0) + count
        for sender, receiver, moved in nccl_links(view, run):
            yield Edge(sender, _NCCL, receiver, view.shape(Port(sender, 0)), moved, count)
    for name, node in view.nodes.items():
        device = view.devices[name]
        for port in dict.fromkeys(node.inputs):
            source, size = view.nodes.get(port.node), view.bytes(port)
            if source is None or (port.node in step and name not in step):
                continue
            if source.op == "Const" and (size or 0) <= _SMALL_CONSTANT_BYTES:
                continue
            is_sent = name in step and (port, device) in sent and port in values_used(node)
            times = sent[port, device] if is_sent else 0
            shape = view.shape(port)
            if source.op == "VarHandleOp":  # the handle is a scalar; show the variable's shape
                shape = shape_of(source.proto.attr["shape"].shape)
            variable = _variable_read(view, port) if times else None
            yield Edge(port.node, port.output, name, shape, size, times, variable)


def _variable_read(view: GraphView, port: Port) -> str | None:
    """Return the variable of which the tensor `port` is the value, if both are on one device."""
    origin = view.origin(port)
    is_read = origin is not None and origin.op in _READS and origin.inputs
    variable = view.variable_behind(origin.inputs[0] if origin and is_read else port)
    return variable if variable and view.devices[variable] == view.devices[port.node] else None
