"""Where the boxes and arrows of one level of a diagram go. Graphviz's `dot` decides."""

import json
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from itertools import accumulate
from typing import Any

from graphkit.errors import InputError
from graphkit.notices import progress

Edges = Sequence[tuple[int, int]]

BOX = (180, 58)  # in points, which the page takes as pixels
_LABEL_WIDTH = 128
_LABEL = (
    f'<<TABLE BORDER="0" FIXEDSIZE="TRUE" WIDTH="{_LABEL_WIDTH}" HEIGHT="28">'
    "<TR><TD></TD></TR></TABLE>>"
)
_CURVED_ARROWS = 8000
_MARGIN = 24
_POINTS_PER_INCH = 72


def lay_out_all(levels: Collection[tuple[int, Edges]]) -> list[dict[str, Any]]:
    """Return a Graphviz layout for each (box count, edges) in `levels`.

    Edges are (source, target) box indices. A layout has the drawing's `size` [width, height], the
    boxes' centres [x, y] as `nodes`, and `edges`, each with a `curve`, `tip` and label `place`, all
    in pixels. Give the most important levels first. After 8000 arrows in all, the rest are drawn
    straight, which is far quicker.
    """
    spent = accumulate(len(edges) for _, edges in levels)
    return [
        _lay_out(count, edges, is_quick=total > _CURVED_ARROWS)
        for (count, edges), total in zip(progress(levels, "Laying out scopes"), spent, strict=True)
    ]


def _lay_out(count: int, edges: Edges, is_quick: bool) -> dict[str, Any]:
    """Lay out `count` boxes and the `edges` between their indices; `is_quick` makes them straight.

    Edges are given as (source, target), and keep their order. Return the drawing's `size` [width,
    height], the boxes' centres as `nodes`, and `edges`, each with the points of its Bezier `curve`,
    the `tip` of its arrow and the `place` at which its label starts. Points are [x, y] in pixels,
    and y runs downwards. All boxes and all labels have one size, so that repeated blocks share a
    layout.
    """
    if not count:
        return {"size": [1, 1], "nodes": [], "edges": []}
    width, height = (side / _POINTS_PER_INCH for side in BOX)
    lines = [
        "digraph { nodesep=0.2; edge [arrowsize=0.8]",
        "ranksep=0.7; nslimit=0.2; mclimit=0.1; splines=line"
        if is_quick
        else f"ranksep=0.2; nslimit=2; mclimit=0.3; edge [label={_LABEL}]",
        f'node [shape=box fixedsize=true width={width} height={height} label=""]',
        *map(str, range(count)),
        # A loop's label lies beside its box, so it needs room even among straight arrows.
        *(
            f"{a} -> {b} [id={number} label={_LABEL}]" if a == b else f"{a} -> {b} [id={number}]"
            for number, (a, b) in enumerate(edges)
        ),
    ]
    import pygraphviz  # an extra, which `require_graphviz` checks

    drawn = pygraphviz.AGraph(string="\n".join([*lines, "}"])).draw(format="json0", prog="dot")
    graph = json.loads(drawn)
    *_, right, top = map(float, graph["bb"].split(","))

    def point(text: str) -> list[int]:
        x, y = map(float, text.removeprefix("e,").split(","))
        return [round(x) + _MARGIN, round(top - y) + _MARGIN]

    def route(edge: dict[str, str]) -> dict[str, Any]:
        tip, *curve = map(point, edge["pos"].split())
        if edge["tail"] == edge["head"]:
            return _loop(curve[0][0], point(edge["lp"])[1])
        x, y = ((a + b) // 2 for a, b in zip(curve[0], tip, strict=True))
        if "lp" in edge:
            x, y = point(edge["lp"])
            x -= _LABEL_WIDTH // 2
        return {"curve": curve, "tip": tip, "place": [x, y]}

    return {
        "size": [round(right) + 2 * _MARGIN, round(top) + 2 * _MARGIN],
        "nodes": [point(n["pos"]) for n in sorted(graph["objects"], key=lambda n: int(n["name"]))],
        "edges": [route(e) for e in sorted(graph["edges"], key=lambda e: int(e["id"]))],
    }


def _loop(x: int, y: int) -> dict[str, Any]:
    """Return the route of a loop on a box's right side, whose middle is at (`x`, `y`) pixels.

    Graphviz's own loops are too small for a thick line.
    """
    curve = [[x, y - 16], [x + 40, y - 22], [x + 40, y + 16], [x + 11, y + 16]]
    return {"curve": curve, "tip": [x, y + 16], "place": [x + 33, y]}


def require_graphviz() -> None:
    """Raise InputError, with the pip command, if pygraphviz (the `html` extra) is missing."""
    if not find_spec("pygraphviz"):
        raise InputError("The graph's page needs the html extra: pip install pygraphviz.")
