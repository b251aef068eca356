"""What the page says of a set of edges: their tensors, and the bytes sent between devices."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphkit.errors import counted
from graphkit.inspection.report import Edge, Ops
from graphkit.inspection.scopes import scope_path
from graphkit.inspection.wording import scaled, shape_text

_MOST_PARTS = 4
_PART_DEPTH = 2


def distinct_tensors(edges: Iterable[Edge]) -> list[Edge]:
    """Return one of `edges` for each tensor that they carry."""
    return list({(edge.source, edge.output): edge for edge in edges}.values())


def tensors_text(edges: Iterable[Edge]) -> str:
    """Return the shape of the largest tensor of `edges`, and "+N" if they carry N more."""
    tensors = distinct_tensors(edges)
    largest = max(tensors, key=_size)
    label = ""
    if largest.shape is not None:
        label = shape_text(largest.shape).replace(", ", "\u00d7").strip("[]") or "scalar"
        if len(largest.shape) == 1 and (size := largest.shape[0]) is not None:
            label = counted(size, "value") if size < 100_000 else f"{scaled(size)} values"
    if len(tensors) > 1:
        label = f"{label} +{len(tensors) - 1:,}" if label else f"{len(tensors):,} tensors"
    return label


def sent_bytes(edges: Iterable[Edge], ops: Ops) -> int:
    """Return the bytes that `edges` send between devices per step.

    A tensor goes to a device once, however many ops there use it.
    """
    sent = {(e.source, e.output, ops[e.target].device): e for e in edges if e.times_sent}
    return sum((edge.bytes or 0) * edge.times_sent for edge in sent.values())


def sent_text(edges: Sequence[Edge], ops: Ops) -> str:
    """Return `sent_bytes` as text such as "4 kB", or "" if no edge goes between devices.

    It starts with "at least" if the graph leaves the size of one of the tensors open.
    """
    sent = [edge for edge in edges if edge.times_sent]
    if not sent:
        return ""
    moved = sent_bytes(sent, ops)
    if any(edge.bytes is None or None in (edge.shape or ()) for edge in sent):
        return f"at least {scaled(moved, 'B')}" if moved else "size unknown"
    return scaled(moved, "B")


def device_links(
    edges: Iterable[Edge], ops: Ops, devices: Mapping[str, int], members: Mapping[str, int]
) -> list[dict[str, Any]]:
    """Return what each device sends to each other one in a step, the most bytes first.

    `devices` and `members` give the page's numbers for devices and for ops, by name. A link has
    `source` and `target` (devices), `bytes`, their `text`, the largest `parts` and a text for the
    `rest`. A part is what one scope sends: its `name`, a `text`, and the `member` that sends its
    largest tensor.
    """
    between = defaultdict(list)
    for edge in edges:
        if edge.times_sent:
            between[ops[edge.source].device, ops[edge.target].device].append(edge)
    links = []
    for (source, target), sent in between.items():
        scopes = _by_scope(sent, ops)
        parts = [
            {
                "name": name,
                "text": _part_text(own, ops),
                "member": members[max(own, key=_size).source],
            }
            for name, own in scopes[:_MOST_PARTS]
        ]
        rest = [edge for _, own in scopes[_MOST_PARTS:] for edge in own]
        more = counted(len(distinct_tensors(rest)), "more tensor")
        links.append(
            {
                "source": devices[source],
                "target": devices[target],
                "bytes": sent_bytes(sent, ops),
                "text": sent_text(sent, ops),
                "parts": parts,
                "rest": f"and {sent_text(rest, ops)} in {more}" if rest else "",
            }
        )
    return sorted(links, key=lambda link: (-link["bytes"], link["source"], link["target"]))


def _by_scope(edges: Sequence[Edge], ops: Ops) -> list[tuple[str, list[Edge]]]:
    """Group `edges` by the outer scopes of what they carry, the most bytes sent first."""
    scopes = defaultdict(list)
    for edge in edges:
        name = edge.variable or edge.source
        scope = "/".join(scope_path(name)[:_PART_DEPTH])
        if edge.variable:
            scopes[f"variables of {scope}" if scope else f"variable {name}"].append(edge)
        else:
            scopes[scope or name].append(edge)
    return sorted(scopes.items(), key=lambda item: -sent_bytes(item[1], ops))


def _part_text(edges: Sequence[Edge], ops: Ops) -> str:
    """Return text such as "4 kB: 10x50 +2, sent 2 times" for `edges` between two devices."""
    times = {edge.times_sent for edge in edges}
    notes = [tensors_text(edges)]
    if len(times) == 1 and max(times) > 1:
        notes.append(f"sent {max(times)} times")
    if any(ops[edge.source].type == "NcclAllReduce" for edge in edges):
        notes.append("by NCCL")
    described = ", ".join(filter(None, notes))
    return f"{sent_text(edges, ops)}: {described}" if described else sent_text(edges, ops)


def _size(edge: Edge) -> int:
    """Return the number of values in an edge's tensor. An open axis counts as 1."""
    return math.prod(size or 1 for size in edge.shape or ())
