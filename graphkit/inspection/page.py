"""An inspection as one HTML page that needs no network. Names from files stay text."""

from pathlib import Path

from graphkit.formats.html import page_outputs
from graphkit.inspection import wording
from graphkit.inspection.diagram import diagram
from graphkit.inspection.layout import require_graphviz
from graphkit.inspection.report import Inspection
from graphkit.pages.rendering import TEMPLATES, render_page


def write_page(inspection: Inspection, path: str | Path) -> None:
    """Write `inspection` to `path` as an HTML page of its findings, graph diagram and tables.

    Raise InputError if the `html` extra is missing, or if `path` holds a file that is not
    graphkit's.
    """
    require_graphviz()
    page = render_page(
        TEMPLATES / "graph.html",
        inspection.source,
        [TEMPLATES / "elements.js"],
        kind=inspection.kind,
        findings=inspection.findings,
        graph=diagram(inspection),
        facts=[*wording.overview(inspection), *wording.comparison_rows(inspection)],
        tables=[*wording.tables(inspection), *wording.diff_tables(inspection)],
        variables=wording.variable_table(inspection.variables),
    )
    page_outputs().write(Path(path), page)
