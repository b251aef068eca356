"""The data from which `pages/graph.js` draws a graph, one scope at a time.

The graph is a tree of members: ops, scopes, and groups of neighbours in a crowded scope. A member's
number is its index in `members`, where the root comes first. Each is [name, parent, kind, detail,
shares, whether it computes]. Strings are indices into `texts`, and shares are indices into
`shares`, whose entries list [device, fraction of the ops]. A member that only holds variables does
not compute, but a variable's own op counts as if it did.

`levels` has the view of each scope or group: its `drawn` members, its `loose` ones (which have no
arrow), its `edges` as [source, target, label, text of the bytes sent, bytes sent], and the index of
its `layout` in `layouts`. The layout has routes for only the first edges; the others are not drawn.
An edge has either only tensors that are sent between devices, or none. An edge from a member to
itself has those sent between devices inside that member.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby, pairwise
from statistics import median
from typing import Any, NamedTuple

from graphkit.graphdef.tensors import UNPLACED
from graphkit.inspection.arrows import (
    device_links,
    distinct_tensors,
    sent_bytes,
    sent_text,
    tensors_text,
)
from graphkit.inspection.layout import BOX, lay_out_all
from graphkit.inspection.report import Edge, Inspection, Op, Ops, Scope
from graphkit.inspection.scopes import op_scope_path, storage_ops
from graphkit.inspection.wording import device_text, scaled, shape_text
from graphkit.weights.frozen import VARIABLE_OPS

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

    Its keys are `members`, `levels`, `layouts`, `texts`, `shares`, `devices` (their short names),
    `links` (as `device_links` gives them) and `box` (a box's width and height in pixels). An
    inspection without a graph is drawn as the tree of its variables.
    """
    ops = inspection.ops or {
        v.name: Op(shape_text(v.shape), UNPLACED) for v in inspection.variables
    }
    leaves, root = _tree(inspection, ops)
    members = list(_numbered(root))
    devices = [device for device in inspection.devices or () if device != UNPLACED]
    places = {device: number for number, device in enumerate(devices)}
    texts, shares, layouts = _Numbered(), _Numbered(), _Numbered()
    edges = list(inspection.edges())
    links, storage = _links(edges, leaves), storage_ops(ops, edges)
    computing = {number for name in ops.keys() - storage for number in leaves[name].chain}
    computing |= {leaves[name].chain[-1] for name, op in ops.items() if op.type in VARIABLE_OPS}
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
            int(m.chain[-1] in computing),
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
        "links": device_links(edges, ops, places, {n: m.chain[-1] for n, m in leaves.items()}),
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


class _Arrow(NamedTuple):
    """The numbers of the members at an arrow's ends, and whether it goes between devices."""

    source: int
    target: int
    is_sent: bool


_Links = dict[_Arrow, list[Edge]]
_Chain = tuple[int, ...]


def _links(edges: Sequence[Edge], leaves: dict[str, _Member]) -> dict[int, _Links]:
    """Return the `edges` of each arrow in each view, by the number of the view's scope or group.

    `leaves` are the members for ops, by name.
    """
    links: dict[int, _Links] = defaultdict(lambda: defaultdict(list))
    for edge in edges:
        source, target = leaves[edge.source].chain, leaves[edge.target].chain
        if source == target:
            continue
        ends = list(_ends_in_views(source, target))
        if edge.times_sent:
            # Views further out have both ops in one box. The op that reads a variable is in the
            # scope that uses it, but runs beside the variable, so there the value leaves from that.
            around = source[: _fork(source, target)]
            origin = leaves[edge.variable].chain if edge.variable else source
            if origin[: len(around)] != around:
                ends += _ends_in_views(origin, around)
                around = around[: _fork(origin, around)]
            ends += [(view, box, box) for view, box in pairwise(around)]
        for view, start, end in ends:
            links[view][_Arrow(start, end, bool(edge.times_sent))].append(edge)
    for own in links.values():
        _drop_sent_handles(own)
    return links


def _fork(source: _Chain, target: _Chain) -> int:
    """Return the first depth at which two members' chains differ. Neither may hold the other."""
    return next(i for i, (a, b) in enumerate(zip(source, target, strict=False)) if a != b)


def _ends_in_views(source: _Chain, target: _Chain) -> Iterator[tuple[int, int, int]]:
    """Yield the (view, source, target) numbers of an edge in each view that has its ends apart.

    An end outside the view's scope is represented by the largest scope that contains that end but
    not the view's.
    """
    fork = _fork(source, target)
    for depth in range(fork, len(source)):
        yield source[depth - 1], source[depth], target[fork]
    for depth in range(fork + 1, len(target)):
        yield target[depth - 1], source[fork], target[depth]


def _drop_sent_handles(links: _Links) -> None:
    """Take a variable off a view's arrow within a device if the arrow beside it sends its value."""
    for arrow in [arrow for arrow in links if arrow.is_sent]:
        sent, local = {edge.variable for edge in links[arrow]}, arrow._replace(is_sent=False)
        if kept := [edge for edge in links.pop(local, ()) if edge.source not in sent]:
            links[local] = kept


def _level(
    scope: _Member, links: _Links, ops: Ops, texts: _Numbered, layouts: _Numbered
) -> dict[str, Any]:
    """Return the entry of `levels` for `scope`, choosing its heaviest `links` to draw as arrows.

    `links` has the scope's edges by arrow. The module docstring has the entry's format. Its new
    texts are added to `texts`, and its boxes and arrows to `layouts`.
    """
    inside = {member.chain[-1] for member in scope.members}
    by_weight = sorted(links, key=lambda arrow: _weight(links[arrow], ops), reverse=True)
    arrows = {
        *[arrow for arrow in by_weight if {arrow.source, arrow.target} <= inside][:_MOST_ARROWS],
        *[arrow for arrow in by_weight if arrow.source not in inside][:_MOST_OUTSIDE_ARROWS],
        *[arrow for arrow in by_weight if arrow.target not in inside][:_MOST_OUTSIDE_ARROWS],
    }
    # An outside scope that both gives and takes is drawn twice, above and below.
    boxes = sorted({box for arrow in arrows for box in _boxes(arrow, inside)})
    places = {box: place for place, box in enumerate(boxes)}
    ordered = sorted(links, key=lambda a: (a not in arrows, _boxes(a, inside), a.is_sent))
    routed = tuple(tuple(map(places.get, _boxes(a, inside))) for a in ordered[: len(arrows)])
    return {
        "layout": layouts[len(boxes), routed],
        "drawn": [number for _, number in boxes],
        "loose": sorted(inside - {number for _, number in boxes}),
        "edges": [
            [
                arrow.source,
                arrow.target,
                texts[tensors_text(links[arrow])],
                texts[sent_text(links[arrow], ops)],
                sent_bytes(links[arrow], ops),
            ]
            for arrow in ordered
        ],
    }


def _boxes(arrow: _Arrow, inside: set[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the (side, member number) of the boxes at the source and the target of `arrow`.

    The side is 0 for a member in `inside`, -1 for an outside source and 1 for an outside target.
    """
    source, target, _ = arrow
    return (0 if source in inside else -1, source), (0 if target in inside else 1, target)


def _weight(edges: Sequence[Edge], ops: Ops) -> tuple[bool, int, int]:
    """Return the sort key of an arrow: whether it is sent, the bytes sent, and all its bytes."""
    size = sum(edge.bytes or 0 for edge in distinct_tensors(edges))
    return bool(edges[0].times_sent), sent_bytes(edges, ops), size
