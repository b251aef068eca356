"""The pages about runs: one run's `report.html`, and several runs compared."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from graphkit.formats.files import read_bytes, write_atomically
from graphkit.formats.html import page_outputs
from graphkit.pages.pictures import image_row
from graphkit.pages.rendering import TEMPLATES, render_page, render_part
from graphkit.runs.comparison import SETTINGS_TITLE, Comparison, run_bases, shown_folder
from graphkit.runs.curves import CURVE_SCRIPTS, curves
from graphkit.runs.folder import RunFolder
from graphkit.runs.log import Log, figures, metric_units
from graphkit.runs.status import run_status
from graphkit.runs.wording import direction_text, status_rows, time_left_text
from graphkit.stage.base import Evaluation, score_table
from graphkit.stage.scores import ScoreQuartiles

_KEPT_PICTURES = re.compile(r"<!--pictures of step ([0-9]+)-->(.*)<!--end of pictures-->", re.S)
#: The status rows that the report lists. The checkpoint's path would be wrong once the folder is
#: moved, and the other rows are at the top of the page.
_REPORTED_STATUS = ("speed", "forked from", "changes", "last wrote")


class Pictures(NamedTuple):
    """A validation's protocol and images, as HTML."""

    step: int
    html: str


def draw_pictures(step: int, evaluation: Evaluation) -> Pictures:
    """Render the protocol and the images of the validation at `step` as HTML."""
    rows = [image_row(row) for row in evaluation.pictures]
    template = TEMPLATES / "validation.html"
    return Pictures(step, render_part(template, protocol=evaluation.protocol, rows=rows))


def last_evaluation(log: Log) -> Evaluation | None:
    """Return the scores of the newest validation in `log`, without images, or None."""
    if not (lines := log.validations()):
        return None
    quartiles = lines[-1].get("validation_spread")
    baseline = lines[-1].get("baseline", {})
    examples = quartiles and ScoreQuartiles(**quartiles)
    return Evaluation(figures(lines[-1]), baseline, examples=examples, units=metric_units(lines))


def write_report(
    folder: RunFolder, facts: Mapping[str, str], pictures: Pictures | None, is_live: bool
) -> None:
    """Write the run's `report.html`.

    `facts` are lines of text by short heading, as in `Started`, and `is_live` says that the run is
    still training. Without `pictures`, as after a resume, the images of the previous page are kept.
    """
    status, evaluation = run_status(folder, is_live), last_evaluation(folder.log)
    last, pictures = status.last, pictures or _kept_pictures(folder.report)
    shown = ""
    if last and pictures and pictures.step == last.step:
        shown = f"<!--pictures of step {last.step}-->{pictures.html}<!--end of pictures-->"
    title = f"All scores at step {last.step:,}" if last else ""
    page = render_page(
        TEMPLATES / "report.html",
        f"{status.stage}: {status.state}",
        CURVE_SCRIPTS,
        name=folder.path.resolve().name,
        status=status,
        preset=(folder.current_settings() or {}).get("preset"),
        left=time_left_text(status),
        direction=direction_text(status),
        spread=evaluation and evaluation.spread,
        units=evaluation.units if evaluation else {},
        pictures=shown,
        scores=score_table(title, evaluation, last.metric if last else None),
        facts=[*facts.items(), *(r for r in status_rows(status) if r[0] in _REPORTED_STATUS)],
        settings=read_bytes(folder.config).decode(errors="replace"),
        curves=curves([(status, folder.log.lines())]),
        written=time.time(),
    )
    write_atomically(folder.report, page)


def write_comparison(comparison: Comparison, folders: Sequence[RunFolder], path: Path) -> None:
    """Write an HTML page to `path` with `comparison`'s tables and the curves of its `folders`."""
    tables, logs = comparison.tables(), [shown_folder(folder).log.lines() for folder in folders]
    bases = run_bases(comparison.runs, folders)
    page = render_page(
        TEMPLATES / "comparison.html",
        f"{len(folders)} runs compared",
        CURVE_SCRIPTS,
        warnings=comparison.warnings,
        tables=tables,
        settings=next((table for table in tables if table.title == SETTINGS_TITLE), None),
        curves=curves(list(zip(comparison.runs, logs, strict=True)), bases),
    )
    page_outputs().write(path, page)


def _kept_pictures(report: Path) -> Pictures | None:
    """Return the images in an existing `report.html`, or None if it has none."""
    text = read_bytes(report).decode(errors="replace") if report.is_file() else ""
    return Pictures(int(kept[1]), kept[2]) if (kept := _KEPT_PICTURES.search(text)) else None
