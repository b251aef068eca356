"""An inspection as one HTML page that needs no network. Names from files stay text."""

from collections import defaultdict
from html import escape
from pathlib import Path

from graphkit.formats.html import OPENING, html_page, html_table
from graphkit.formats.outputs import Outputs
from graphkit.inspection import wording
from graphkit.inspection.report import Inspection, Op, Scope
from graphkit.inspection.scopes import op_scope_path
from graphkit.inspection.wording import Table, device_text, scaled
from graphkit.tf1.tensors import UNPLACED

_OPS_PER_SCOPE = 60
_GOLDEN_ANGLE = 137.5  # keeps neighbouring devices far apart in hue

_STYLE = """
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { max-width: 1180px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin: 1.8rem 0 .5rem }
small, thead { opacity: .7; font-weight: normal }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .12rem 1.2rem .12rem 0; text-align: left; vertical-align: top }
td:first-child { overflow-wrap: anywhere } tbody tr:hover { background: #8882 }
.fault, .note { padding: .4rem .7rem; border-left: 4px solid #d33; background: #d331 }
.note { border-color: #d90; background: #d901 }
.inside { display: flex; flex-wrap: wrap; gap: .4rem; align-items: flex-start }
details, .op { border: 1px solid var(--c); background: color-mix(in srgb, var(--c) 14%, Canvas) }
details { border-radius: 6px; overflow: hidden; max-width: 100% } details[open] { width: 100% }
details > .inside { padding: .5rem; background: Canvas }
summary { cursor: pointer; padding: .25rem .6rem 0; overflow-wrap: anywhere }
.bar { display: flex; height: 4px; margin: .25rem -.6rem 0 } .bar i { background: var(--c) }
.op { border-radius: 1rem; padding: 0 .6rem; font-size: .85rem; overflow-wrap: anywhere }
input { font: inherit; width: 22rem; max-width: 100%; margin: 0 .6rem .5rem 0 }
"""
_SCRIPT = """
const search = document.getElementById("search");
const rows = [...document.querySelectorAll("#variables tbody tr")];
const texts = rows.map(row => [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase());
function filter() {
  const words = search.value.toLowerCase().split(" ");
  rows.forEach((row, i) => row.hidden = !words.every(word => texts[i].includes(word)));
  const shown = rows.filter(row => !row.hidden).length;
  document.getElementById("count").textContent = `${shown} of ${rows.length}`;
}
search.addEventListener("input", filter);
search.value = decodeURIComponent(location.hash.slice(1));
filter();
"""


def write_page(inspection: Inspection, path: str | Path) -> None:
    """Write the findings, a collapsible diagram of scopes, and a searchable table of variables."""
    diagram = _Diagram(inspection)
    title = escape(inspection.source)
    facts = [*wording.overview(inspection), *wording.comparison_rows(inspection)]
    parts = [
        f"<h1>{title} <small>{escape(inspection.kind)}</small></h1>",
        html_table(facts),
        *(f'<p class="{f.severity}">{escape(f.message)}</p>' for f in inspection.findings),
        "<h2>Scopes</h2>",
        diagram.legend(),
        diagram.inside(inspection.scopes, ()),
        *map(_section, [*wording.tables(inspection), *wording.diff_tables(inspection)]),
    ]
    if inspection.variables:
        _, heading, rows = wording.variable_table(inspection.variables)
        parts += [
            '<h2>Variables</h2><input id="search" type="search" aria-label="Search the variables" '
            'placeholder="Search by name, role, group or device"><small id="count"></small>',
            f'<div id="variables">{html_table(rows, heading)}</div>',
        ]
    style, script = _STYLE + diagram.colours(), _SCRIPT * bool(inspection.variables)
    page_outputs().write(Path(path), html_page(inspection.source, parts, style, script))


def page_outputs() -> Outputs:
    """The planner that lets a page replace an earlier one, and nothing else."""

    def is_page(path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(OPENING)) == OPENING.encode()

    return Outputs(flag="--html", recognise=is_page)


class _Diagram:
    """Nested boxes, each in the colour of the device that runs most of its ops."""

    def __init__(self, inspection: Inspection) -> None:
        devices = dict.fromkeys([UNPLACED, *(inspection.devices or ())])
        self._classes = {device: f"d{number}" for number, device in enumerate(devices)}
        self._used = list(inspection.devices or ())
        leaves = inspection.ops or {
            v.name: Op(wording.shape_text(v.shape), UNPLACED) for v in inspection.variables
        }
        self._leaves = defaultdict(list)
        for name, (detail, device) in leaves.items():
            path = op_scope_path(name, leaves)
            self._leaves[path].append((name.split("/", len(path))[-1], detail, device))

    def colours(self) -> str:
        hues = [210 + number * _GOLDEN_ANGLE for number in range(len(self._classes) - 1)]
        values = ["#888", *(f"hsl({hue % 360:.0f} 65% 50%)" for hue in hues)]
        return "".join(f".d{number} {{ --c: {value} }}" for number, value in enumerate(values))

    def legend(self) -> str:
        chips = [self._chip(device_text(device), "", device) for device in self._used]
        return f'<p class="inside">{"".join(chips)}</p>'

    def inside(self, scope: Scope, path: tuple[str, ...]) -> str:
        leaves = self._leaves[path]
        # Those that compute or hold something come first, in the order they were built.
        children = sorted(scope.children, key=lambda child: not (child.flops or child.parameters))
        parts = [self._box(child, (*path, child.name)) for child in children]
        parts += [self._chip(*leaf) for leaf in leaves[:_OPS_PER_SCOPE]]
        if len(leaves) > _OPS_PER_SCOPE:
            parts.append(f"<small>and {len(leaves) - _OPS_PER_SCOPE:,} more</small>")
        return f'<div class="inside">{"".join(parts)}</div>'

    def _box(self, scope: Scope, path: tuple[str, ...]) -> str:
        main = max(scope.devices, key=scope.devices.__getitem__, default=UNPLACED)
        totals = {"ops": scope.ops, "parameters": scope.parameters, "FLOPs": scope.flops}
        figures = ", ".join(f"{scaled(value)} {unit}" for unit, value in totals.items() if value)
        shares = "".join(
            f'<i class="{self._classes[device]}" style="flex:{ops}"></i>'
            for device, ops in scope.devices.items()
        )
        return (
            f'<details class="{self._classes[main]}"><summary><b>{escape(scope.name)}</b> '
            f'<small>{figures}</small><span class="bar">{shares}</span></summary>'
            f"{self.inside(scope, path)}</details>"
        )

    def _chip(self, name: str, detail: str, device: str) -> str:
        small = f" <small>{escape(detail)}</small>" if detail not in ("", name) else ""
        return f'<span class="op {self._classes[device]}">{escape(name)}{small}</span>'


def _section(table: Table) -> str:
    return f"<h2>{escape(table.title)}</h2>{html_table(table.rows, table.heading)}"
