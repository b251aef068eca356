"""Estimating each device's peak memory, assuming that ops run in the order they were built.

On a CPU the estimate adds the largest workspace of any kernel. It leaves out cuDNN's workspace,
fragmentation and the CUDA context.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate

from graphkit.formats.files import natural_key
from graphkit.graphdef.nodes import GraphView, Node, Port
from graphkit.inspection.report import MemoryEstimate, Variable
from graphkit.inspection.traffic import Runs, values_used

#: Ops whose output is their input's buffer.
_VIEWS = frozenset(
    ["Identity", "IdentityN", "Reshape", "Squeeze", "ExpandDims", "StopGradient", "EnsureShape"]
)
#: Ops that write over an input that nothing else needs.
_IN_PLACE = frozenset(["AddV2", "AddN", "Sub", "Mul", "RealDiv", "BiasAdd", "Relu", "ReluGrad"])

Buffer = tuple[Port, str]  # the tensor that first filled it, and the device that holds it


def estimate_memory(
    view: GraphView, runs: Runs, variables: Sequence[Variable], waiting: Mapping[str, int]
) -> dict[str, MemoryEstimate]:
    """Return each device's estimated bytes for `variables` and for the tensors of a step's `runs`.

    `waiting` gives, by device, the bytes of the batches that are prefetched there. `runs` has
    (names of the ops, times run per step) for each `Session.run` of a step. Devices are keyed by
    their full names.
    """
    held: Counter[str] = Counter()
    for variable in variables:
        held[variable.device or ""] += variable.bytes
    peaks: Counter[str] = Counter()
    for run, _ in runs:
        peaks |= _peaks(view, run)
    peaks.update(waiting)
    peaks.update(_largest_workspaces(view, {name for run, _ in runs for name in run}))
    devices = sorted({*held, *peaks}, key=natural_key)
    return {device: MemoryEstimate(held[device], peaks[device]) for device in devices}


def _largest_workspaces(view: GraphView, names: Collection[str]) -> Counter[str]:
    """Return, by CPU device, the bytes of the largest workspace among the ops `names`.

    Workspaces are allocated outside the tensors' pool, which stays at its peak, so the two add up.
    """
    largest: Counter[str] = Counter()
    for name in names:
        if "CPU" in (device := view.devices[name]):
            largest[device] = max(largest[device], _workspace(view, view.nodes[name]))
    return largest


def _workspace(view: GraphView, node: Node) -> int:
    """Return the bytes of scratch memory that an op's CPU kernel takes, or 0 if not modelled."""
    if node.op.startswith(("Conv2D", "Conv3D")):
        result = Port(node.name, 0)
        kernel = view.shape(result if "BackpropFilter" in node.op else node.inputs[1])
        if kernel and set(kernel[:-2]) != {1}:  # oneDNN copies them to its own layout
            return sum(view.bytes(port) or 0 for port in (*values_used(node), result))
    if node.op == "Unique":  # a hash table with two slots for each element's key and index
        return 2 * sum(view.bytes(port) or 0 for port in (node.inputs[0], Port(node.name, 1)))
    return 0


def _peaks(view: GraphView, run: Collection[str]) -> Counter[str]:
    """Return, by device, the peak bytes of live tensors when the ops `run` go in build order."""
    order = [node for name, node in view.nodes.items() if name in run]
    made = {node.name: time for time, node in enumerate(order)}
    # A copy on another device is sent as soon as the tensor exists, so it lives from then on.
    last_use: dict[Buffer, int] = {}
    aliases: dict[Port, Buffer] = {}

    def buffer(port: Port, device: str) -> Buffer:
        return aliases[port] if port in aliases and aliases[port][1] == device else (port, device)

    for time, node in enumerate(order):
        device = view.devices[node.name]
        for index, port in enumerate(values_used(node)):
            last_use[buffer(port, device)] = time
            if node.op in _VIEWS and (index == 0 or node.op == "IdentityN"):
                aliases[Port(node.name, index)] = buffer(port, device)

    changes: dict[str, Counter[int]] = defaultdict(Counter)
    for (port, device), end in last_use.items():
        if port.node not in made:
            continue
        is_read = view.nodes[port.node].op == "ReadVariableOp"
        if is_read and view.devices[port.node] == device:
            continue  # the variable's own memory
        size = view.bytes(port) or 0
        end = max(end, made[port.node])  # an op that was wired in later is built after its readers
        changes[device][made[port.node]] += size
        changes[device][end if order[end].op in _IN_PLACE else end + 1] -= size
    return Counter(
        {
            device: max(accumulate(steps[time] for time in sorted(steps)))
            for device, steps in changes.items()
        }
    )
