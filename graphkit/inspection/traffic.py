"""Bytes that cross from one device to another in a step."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from graphkit.formats.files import natural_key
from graphkit.graphdef.nodes import GraphView, Node, Port
from graphkit.graphdef.tensors import UNPLACED
from graphkit.inspection.report import Transfer, task_of

#: The sets of ops that a step runs, and how many times it runs each.
Runs = Sequence[tuple[Collection[str], int]]

_SHAPE_ONLY = frozenset(["Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"])


def values_used(node: Node) -> Sequence[Port]:
    """Return the inputs whose values an op needs: none if it uses only their shapes.

    TensorFlow folds such ops into constants, so nothing is sent to them.
    """
    return () if node.op in _SHAPE_ONLY else node.inputs


def crossings(view: GraphView, run: Collection[str]) -> Iterator[tuple[Port, str]]:
    """Yield (tensor, receiving device) once for each tensor that the ops `run` take from elsewhere.

    Constants, and ops that have no device, are left out.
    """
    devices, seen = view.devices, set()
    for name in run:
        target = devices[name]
        for port in values_used(view.nodes[name]):
            source = devices.get(port.node, UNPLACED)
            is_fixed = UNPLACED not in (source, target) and view.nodes[port.node].op != "Const"
            if source != target and is_fixed and (port, target) not in seen:
                seen.add((port, target))
                yield port, target


def nccl_links(view: GraphView, run: Collection[str]) -> Iterator[tuple[str, str, int]]:
    """Yield (sending op, receiving op, bytes) for each link of the NCCL all-reduces in `run`.

    These transfers are not edges of the graph. They form a ring, each GPU sending only to the next.
    """
    rings = defaultdict(list)
    for node in (view.nodes[name] for name in run):
        if node.op == "NcclAllReduce":
            rings[node.attribute("shared_name").s].append(node)
    for nodes in rings.values():
        ring = sorted((node.name for node in nodes), key=lambda op: natural_key(view.devices[op]))
        size = 2 * (len(ring) - 1) * (view.bytes(nodes[0].inputs[0]) or 0) // len(ring)
        yield from ((*link, size) for link in pairwise([*ring, ring[0]]))


def transfers(view: GraphView, runs: Runs) -> list[Transfer]:
    """Return the bytes that a step's `runs` send from each device to each other device.

    `runs` has (names of the ops, times run per step) for each `Session.run` of a step.
    """
    totals: Counter[tuple[str, str]] = Counter()
    for run, count in runs:
        for port, target in crossings(view, run):
            totals[view.devices[port.node], target] += count * (view.bytes(port) or 0)
        for sender, receiver, size in nccl_links(view, run):
            totals[view.devices[sender], view.devices[receiver]] += count * size
    return [
        Transfer(source, target, size, task_of(source) != task_of(target))
        for (source, target), size in sorted(
            totals.items(), key=lambda item: natural_key(" ".join(item[0]))
        )
    ]
