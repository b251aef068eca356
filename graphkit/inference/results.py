"""What `evaluate --output` writes."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphkit.data.dataset import Arrays
from graphkit.formats.figures import json_ready
from graphkit.formats.images import encode_png
from graphkit.formats.outputs import Outputs, is_output
from graphkit.formats.tables import Table, csv_bytes
from graphkit.inference.example_table import example_table
from graphkit.pages.pictures import image_row
from graphkit.pages.rendering import TEMPLATES, render_page
from graphkit.stage.base import Evaluation, score_table
from graphkit.stage.scores import Breakdown

METRICS, PAGE = "metrics.json", "evaluation.html"
_MOST_CELLS_ON_PAGE = 5000


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    """Return the contents of `metrics.json` and of `evaluate --json`.

    "metrics", "baseline" and "units" hold values by metric name. "spread" has the fields of
    `ScoreQuartiles`. The last two are left out if they are unknown.
    """
    units = {name: unit for name, unit in evaluation.units.items() if name in evaluation.metrics}
    return {
        "metrics": evaluation.metrics,
        "baseline": evaluation.baseline,
        **({"units": units} if units else {}),
        **({"spread": asdict(evaluation.spread)} if evaluation.spread else {}),
    }


def write_results(
    evaluation: Evaluation, folder: Path, title: str, headline: str, higher_is_better: bool
) -> None:
    """Write `metrics.json`, CSV tables, PNG images and an HTML page with `title` into `folder`.

    `headline` is the metric that the page leads with, and `higher_is_better` is its direction.
    """
    tables, worst, ranked = list(evaluation.tables), [], None
    if isinstance(examples := evaluation.examples, Breakdown):
        tables.append(examples.table())
        ranked = example_table(examples, headline, higher_is_better)
        unit = evaluation.units.get(examples.metric)
        in_unit = f" ({unit})" if unit else ""
        worst = [
            (f"{case.name}: {examples.metric} {case.value:.4g}{in_unit}", case.draw())
            for case in examples.worst
        ]
    files = {
        METRICS: json.dumps(json_ready(evaluation_json(evaluation)), indent=2).encode() + b"\n",
        **{_csv_name(table): csv_bytes(table) for table in tables},
        **dict(_picture_files("", evaluation.pictures)),
        **dict(_picture_files("worst_", [pictures for _, pictures in worst])),
        PAGE: render_page(
            TEMPLATES / PAGE,
            title,
            evaluation=evaluation,
            headline=headline,
            higher_is_better=higher_is_better,
            scores=score_table("All scores", evaluation, headline),
            examples=ranked,
            csv_name=_csv_name,
            most_cells=_MOST_CELLS_ON_PAGE,
            worst=[image_row(pictures, name) for name, pictures in worst],
            usual=[image_row(pictures) for pictures in evaluation.pictures],
        ),
    }
    outputs = Outputs()
    for path, content in {outputs.plan(folder / name): c for name, c in files.items()}.items():
        outputs.write(path, content)
    for path in folder.glob("worst_[0-9]_*.png"):  # remove an earlier evaluation's images
        if path.name not in files and is_output(path):
            path.unlink()


def _picture_files(prefix: str, rows: Sequence[Arrays]) -> Iterator[tuple[str, bytes]]:
    """Yield a file name and PNG bytes for each image in `rows`, which hold images by caption.

    The images are uint8 RGB. A name is `<prefix><row index>_<caption>.png`, with the caption made
    fit for a file name.
    """
    for number, row in enumerate(rows):
        for caption, picture in row.items():
            yield f"{prefix}{number}_{_stem(caption)}.png", encode_png(picture)


def _csv_name(table: Table) -> str:
    return f"{_stem(table.title).lower()}.csv"


def _stem(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_")
