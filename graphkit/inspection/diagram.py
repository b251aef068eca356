"""The data from which `pages/graph.js` draws a graph, one scope at a time.

The graph is a tree of members: ops, scopes, and groups of neighbours in a crowded scope. A member's
number is its index in `members`, where the root comes first. Each is [name, parent, kind, detail,
shares, bytes sent between devices inside it]. Strings are indices into `texts`, and shares are
indices into `shares`, whose entries list [device, fraction of the ops].

`levels` has the view of each scope or group: its `drawn` members, its `loose` ones (which have no
arrow), its `edges` as [source, target, label, bytes], and the index of its `layout` in `layouts`.
The layout has routes for only the first edges; the others are not drawn.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby
from statistics import median
from typing import Any

from graphkit.graphdef.tensors import UNPLACED
from graphkit.inspection.layout import BOX, lay_out_all
from graphkit.inspection.report import Edge, Inspection, Op, Ops, Scope
from graphkit.inspection.scopes import op_scope_path
from graphkit.inspection.wording import device_text, scaled, shape_text

_MOST_MEMBERS, _MOST_ARROWS, _MOST_OUTSIDE_ARROWS = 40, 70, 6
_MOST_PROMINENT, _LEAST_PROMINENT_OPS = 15, 10


class _Kind(IntEnum):
    OP = 0
    SCOPE = 1
    GROUP = 2  # neighbours in a scope that has too many members


@dataclass(eq=False, slots=True)
class _Member:
    """A node of the diagram's tree: an op, a scope or a group. `devices` counts its ops."""

    name: str
    kind: _Kind
    detail: str = ""
    devices: Counter[str] = field(default_factory=Counter)
    members: list["_Member"] = field(default_factory=list)
    #: The numbers of the members from the root down to this one.
    chain: tuple[int, ...] = ()


class _Numbered(dict[Any, int]):
    """A dict that gives each new key the next integer, from 0, when it is first looked up."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


def diagram(inspection: Inspection) -> dict[str, Any]:
    """Return the JSON-ready data that `pages/graph.js` draws; the module docstring has its format.

    Its keys are `members`, `levels`, `layouts`, `texts`, `shares`, `devices` (their short names)
    and `box` (a box's width and height in pixels). An inspection without a graph is drawn as the
    tree of its variables.
    """
    ops = inspection.ops or {
        v.name: Op(shape_text(v.shape), UNPLACED) for v in inspection.variables
    }
    leaves, root = _tree(inspection, ops)
    members = list(_numbered(root))
    devices = [device for device in inspection.devices or () if device != UNPLACED]
    places = {device: number for number, device in enumerate(devices)}
    texts, shares, layouts = _Numbered(), _Numbered(), _Numbered()
    links, crossing = _links(inspection, leaves)
    levels = {}
    for member in sorted(members, key=lambda member: len(member.chain)):
        if member.kind != _Kind.OP:
            own = links.pop(member.chain[-1], {})
            levels[member.chain[-1]] = _level(member, own, ops, texts, layouts)
    rows = [
        [
            texts[m.name],
            m.chain[-2] if m is not root else 0,
            m.kind.value,
            texts[m.detail],
            shares[
                tuple(
                    (places.get(device, -1), round(count / m.devices.total(), 2))
                    for device, count in m.devices.most_common()
                )
            ],
            texts[_sent_text(crossing.get(m.chain[-1], ()), ops)],
        ]
        for m in members
    ]
    return {
        "members": rows,
        "levels": levels,
        "layouts": lay_out_all(layouts),
        "texts": list(texts),
        "shares": list(shares),
        "devices": [device_text(device) for device in devices],
        "box": BOX,
    }


def _tree(inspection: Inspection, ops: Ops) -> tuple[dict[str, _Member], _Member]:
    """Build the tree of scopes and return (its leaves by op name, its root).

    Members are in the order in which their ops were built.
    """
    totals = dict(_scopes(inspection.scopes, ()))
    scopes: dict[tuple[str, ...], _Member] = {}

    def scope(path: tuple[str, ...]) -> _Member:
        if path not in scopes:
            own = totals.get(path, Scope(""))
            made = _Member(path[-1] if path else "", _Kind.SCOPE, _totals_text(own))
            made.devices.update(own.devices)
            scopes[path] = made
            if path:
                scope(path[:-1]).members.append(made)
        return scopes[path]

    leaves, root = {}, scope(())
    for name, (detail, device) in ops.items():
        path = op_scope_path(name, ops)
        leaves[name] = _Member(name.split("/", len(path))[-1], _Kind.OP, detail, Counter([device]))
        scope(path).members.append(leaves[name])
    for one in scopes.values():
        while len(one.members) > _MOST_MEMBERS:
            one.members = list(_condensed(one.members))
    return leaves, root


def _scopes(scope: Scope, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Scope]]:
    """Yield (path, scope) for `scope`, which lies at `path`, and for every scope inside it.

    A path is the names of the scopes from the outermost down to that one. The root's is empty.
    """
    yield path, scope
    for child in scope.children:
        yield from _scopes(child, (*path, child.name))


def _totals_text(scope: Scope) -> str:
    """Return a scope's non-zero totals as text, such as "12 ops, 1.5 k params"."""
    totals = {"ops": scope.ops, "params": scope.parameters, "FLOPs": scope.flops}
    return ", ".join(
        f"{scaled(value)} {unit.removesuffix('s') if value == 1 else unit}"
        for unit, value in totals.items()
        if value
    )


def _condensed(members: Sequence[_Member]) -> Iterator[_Member]:
    """Yield fewer members: the few with many ops as they are, and groups of those between them."""
    sizes = {member: member.devices.total() for member in members}
    least = max(3 * median(sizes.values()), sum(sizes.values()) / 100, _LEAST_PROMINENT_OPS)
    largest = heapq.nlargest(_MOST_PROMINENT, members, key=sizes.__getitem__)
    prominent = {member for member in largest if sizes[member] >= least}
    for is_prominent, run in groupby(members, prominent.__contains__):
        neighbours = list(run)
        yield from neighbours if is_prominent or len(neighbours) == 1 else _groups(neighbours)


def _groups(members: Sequence[_Member]) -> Iterator[_Member]:
    """Yield `members` as consecutive groups of near-equal size, at most `_MOST_MEMBERS` each."""
    count = -(-len(members) // _MOST_MEMBERS)
    for number in range(count):
        own = list(members[number * len(members) // count : (number + 1) * len(members) // count])
        first, last = own[0].name.partition(" \u2026 ")[0], own[-1].name.rpartition(" \u2026 ")[2]
        devices = sum((member.devices for member in own), Counter[str]())
        yield _Member(f"{first} \u2026 {last}", _Kind.GROUP, f"a group of {len(own)}", devices, own)


def _numbered(root: _Member) -> Iterator[_Member]:
    """Yield the tree's members depth first, parents first, numbering them and setting `chain`."""
    pending, number = [(root, root.chain)], 0
    while pending:
        member, outer = pending.pop()
        member.chain, number = (*outer, number), number + 1
        pending += [(inner, member.chain) for inner in reversed(member.members)]
        yield member


_Links = dict[tuple[int, int], list[Edge]]


def _links(
    inspection: Inspection, leaves: dict[str, _Member]
) -> tuple[dict[int, _Links], dict[int, list[Edge]]]:
    """Return (links, crossing), each keyed by the number of a scope or group.

    `links` has its edges by (source member, target member), and `crossing` the edges inside it that
    go between devices. An end outside the scope is represented by the largest scope that contains
    that end but not this scope. `leaves` are the members for ops, by name.
    """
    crossing = defaultdict(list)
    links: dict[int, _Links] = defaultdict(lambda: defaultdict(list))
    for edge in inspection.edges():
        source, target = leaves[edge.source].chain, leaves[edge.target].chain
        if source == target:
            continue
        fork = next(i for i, (a, b) in enumerate(zip(source, target, strict=False)) if a != b)
        if edge.times_sent:
            for around in source[:fork]:
                crossing[around].append(edge)
        for depth in range(fork, len(source)):
            links[source[depth - 1]][source[depth], target[fork]].append(edge)
        for depth in range(fork + 1, len(target)):
            links[target[depth - 1]][source[fork], target[depth]].append(edge)
    return links, crossing


def _level(
    scope: _Member, links: _Links, ops: Ops, texts: _Numbered, layouts: _Numbered
) -> dict[str, Any]:
    """Return the entry of `levels` for `scope`, choosing its heaviest `links` to draw as arrows.

    `links` has the scope's edges by (source, target) member numbers. The entry has `drawn` and
    `loose` (the numbers of the members with and without an arrow), `edges` as [source, target,
    label, bytes sent], and `layout`. The label and the bytes are indices into `texts`, and `layout`
    is one into `layouts`; new values are added to both.
    """
    inside = {member.chain[-1] for member in scope.members}
    carried = {ends: _describe_arrow(edges, ops) for ends, edges in links.items()}
    by_weight = sorted(carried, key=lambda ends: carried[ends][0], reverse=True)
    arrows = {
        *[ends for ends in by_weight if inside.issuperset(ends)][:_MOST_ARROWS],
        *[ends for ends in by_weight if ends[0] not in inside][:_MOST_OUTSIDE_ARROWS],
        *[ends for ends in by_weight if ends[1] not in inside][:_MOST_OUTSIDE_ARROWS],
    }
    # An outside scope that both gives and takes is drawn twice, above and below.
    boxes = sorted({box for ends in arrows for box in _boxes(ends, inside)})
    places = {box: place for place, box in enumerate(boxes)}
    ordered = sorted(carried, key=lambda ends: (ends not in arrows, _boxes(ends, inside)))
    routed = tuple(tuple(map(places.get, _boxes(ends, inside))) for ends in ordered[: len(arrows)])
    return {
        "layout": layouts[len(boxes), routed],
        "drawn": [number for _, number in boxes],
        "loose": sorted(inside - {number for _, number in boxes}),
        "edges": [[*ends, *(texts[text] for text in carried[ends][1:])] for ends in ordered],
    }


def _boxes(ends: tuple[int, int], inside: set[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the (side, member number) of the boxes at an arrow's (source, target) `ends`.

    The side is 0 for a member in `inside`, -1 for an outside source and 1 for an outside target.
    """
    source, target = ends
    return (0 if source in inside else -1, source), (0 if target in inside else 1, target)


def _describe_arrow(edges: Sequence[Edge], ops: Ops) -> tuple[tuple[int, int], str, str]:
    """Return (sort key, label, text of bytes sent between devices) for the arrow of `edges`.

    The sort key is (bytes sent between devices per step, bytes of all its tensors).
    """
    tensors = list({(edge.source, edge.output): edge for edge in edges}.values())
    largest = max(tensors, key=lambda edge: math.prod(size or 1 for size in edge.shape or ()))
    label = ""
    if largest.shape is not None:
        label = shape_text(largest.shape).replace(", ", "\u00d7").strip("[]") or "scalar"
    if len(tensors) > 1:
        label = f"{label} +{len(tensors) - 1:,}" if label else f"{len(tensors):,} tensors"
    weight = _sent_bytes(edges, ops), sum(edge.bytes or 0 for edge in tensors)
    return weight, label, _sent_text(edges, ops)


def _sent_bytes(edges: Sequence[Edge], ops: Ops) -> int:
    """Return the bytes that `edges` send between devices per step.

    A tensor goes to a device once, however many ops there use it.
    """
    sent = {(e.source, e.output, ops[e.target].device): e for e in edges if e.times_sent}
    return sum((edge.bytes or 0) * edge.times_sent for edge in sent.values())


def _sent_text(edges: Sequence[Edge], ops: Ops) -> str:
    """Return `_sent_bytes` as text such as "4 kB", or "" if no edge goes between devices."""
    if not any(edge.times_sent for edge in edges):
        return ""
    return scaled(moved, "B") if (moved := _sent_bytes(edges, ops)) else "size unknown"
