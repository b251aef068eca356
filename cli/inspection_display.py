"""An inspection in the terminal. Long lists are cut; `--all` and `--json` have them whole."""

import re
from collections.abc import Iterator

import yaml
from rich.console import Console

from graphkit.cli.console import console, plain, table
from graphkit.errors import counted
from graphkit.formats.tables import Table
from graphkit.inspection import wording
from graphkit.inspection.report import Inspection, Scope
from graphkit.inspection.wording import scaled
from graphkit.weights.record import MODEL_ROLES

_MOST_ROWS = 40
_MOST_TOP_SCOPES, _MOST_SCOPES = 20, 8
_LATER_TOWER = re.compile(r"tower_[1-9][0-9]*")


def print_inspection(inspection: Inspection, depth: int, everything: bool) -> None:
    """Print an inspection with `depth` levels of scopes. `everything` leaves long lists uncut."""
    out = console()
    out.print(plain(inspection.source, "bold") + plain(f" ({inspection.kind})"), soft_wrap=True)
    out.print(table(wording.overview(inspection)))
    sections = wording.diff_tables(inspection) or _contents(inspection, depth, everything)
    for title, heading, rows in sections:
        shown = rows if everything or title == "Scopes" else rows[:_MOST_ROWS]
        _print_section(out, Table(title, heading, shown))
        if len(shown) < len(rows):
            out.print(plain(f"and {len(rows) - len(shown):,} more; --all lists them", "dim"))
    _print_findings(out, inspection)
    if inspection.config:
        out.print()
        out.print(
            plain(
                "# To use it as --stage or to predict, check this and save it as --config:", "dim"
            ),
            soft_wrap=True,
        )
        out.print(
            plain(yaml.safe_dump(inspection.config, sort_keys=False).rstrip()), soft_wrap=True
        )


def _contents(inspection: Inspection, depth: int, everything: bool) -> list[Table]:
    """Return the tables that are not empty: the scopes, the inspection's own, and the variables.

    `depth` is the number of levels of nested scopes to list. `everything` lists minor scopes too,
    and the variables of a stage, which are otherwise left out.
    """
    scopes = list(_scope_rows(inspection.scopes, depth, everything))
    sections = [
        wording.without_empty_columns(
            Table("Scopes", ["scope", "ops", "parameters", "FLOPs"], scopes)
        )
    ]
    sections += wording.tables(inspection)
    if everything or inspection.kind != "stage":
        # Variables with NaN come first and the optimiser's last, in case the list is cut.
        ordered = sorted(
            inspection.variables,
            key=lambda v: (
                not (v.statistics and v.statistics.not_finite),
                v.role not in MODEL_ROLES,
            ),
        )
        sections.append(wording.variable_table(ordered))
    return [section for section in sections if section.rows]


def _scope_rows(
    scope: Scope, depth: int, everything: bool, indent: str = ""
) -> Iterator[list[str]]:
    """Yield an indented row of name, ops, parameters and FLOPs for `depth` levels below `scope`.

    Without `everything`, minor scopes are only counted, and towers after the first are not
    expanded. `indent` starts each name.
    """
    shown = scope.children if everything else _notable(scope, is_top=not indent)
    for child in shown:
        figures = [f"{child.ops:,}", f"{child.parameters:,}", scaled(child.flops)]
        yield [indent + child.name, *("" if figure == "0" else figure for figure in figures)]
        is_repeat = _LATER_TOWER.fullmatch(child.name) and not everything
        if depth > 1 and not is_repeat:
            yield from _scope_rows(child, depth - 1, everything, indent + "  ")
    if 0 < len(shown) < len(scope.children):
        yield [f"{indent}and {len(scope.children) - len(shown):,} more", "", "", ""]


def _notable(scope: Scope, is_top: bool) -> list[Scope]:
    """Return the largest children of `scope`, in their original order.

    Unless it `is_top`, only those with parameters or FLOPs count.
    """

    def size(child: Scope) -> tuple[float, int]:
        shares = child.flops / (scope.flops or 1), child.parameters / (scope.parameters or 1)
        return max(shares), child.ops

    kept = [child for child in scope.children if is_top or child.flops or child.parameters]
    largest = sorted(kept, key=size, reverse=True)[: _MOST_TOP_SCOPES if is_top else _MOST_SCOPES]
    names = {child.name for child in largest}
    return [child for child in kept if child.name in names]


def _print_section(out: Console, section: Table) -> None:
    out.print()
    out.print(plain(section.title, "bold underline"), soft_wrap=True)
    out.print(table(section.rows, section.heading))


def _print_findings(out: Console, inspection: Inspection) -> None:
    if comparison := wording.comparison_rows(inspection):
        _print_section(out, Table("Check", (), comparison))
    if inspection.findings or inspection.checked:
        out.print()
    for finding in inspection.findings:
        is_fault = finding.severity == "fault"
        label = plain("Fault: ", "bold red") if is_fault else plain("Note: ", "bold yellow")
        out.print(label + plain(finding.message), soft_wrap=True)
    if inspection.checked and (count := len(inspection.faults)):
        out.print(plain(f"The check failed: {counted(count, 'fault')}.", "bold red"))
    elif inspection.checked:
        out.print(plain("The check passed.", "bold green"))
