"""`report.html`: one self-contained page with a run's figures, curves and pictures."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from graphkit.config import Config
from graphkit.data.dataset import Arrays
from graphkit.formats.figures import figure_text
from graphkit.formats.files import write_atomically
from graphkit.formats.html import html_table
from graphkit.formats.images import encode_png
from graphkit.stage.base import Evaluation
from graphkit.stage.registry import short_name
from graphkit.training.run_folder import REPORT_OPENING, RunFolder, config_text

_MAX_POINTS = 300
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 340, 170, 56, 8, 20
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse }
th, td { padding: .15rem 1.2rem .15rem 0; text-align: left; vertical-align: top }
td { white-space: pre-line; font-variant-numeric: tabular-nums }
td:first-child { font-weight: bold }
.row { display: flex; flex-wrap: wrap; gap: .8rem; margin-bottom: .8rem }
figure { margin: 0; flex: 0 1 340px } figcaption, p { opacity: .75 }
img, svg { width: 100% } img { image-rendering: pixelated }
svg text { font-size: 11px; fill: currentColor; opacity: .7 }
svg rect { fill: none; stroke: currentColor; opacity: .25 }
svg polyline { fill: none; stroke: #2a7de1; stroke-width: 1.5 } svg circle { fill: #2a7de1 }
svg line { stroke: #e1802a; stroke-dasharray: 4 3 }
"""


def last_evaluation(lines: Sequence[Mapping[str, Any]]) -> Evaluation | None:
    """The figures of the newest validation in a run's log."""
    line = next((line for line in reversed(lines) if line["split"] == "val"), None)
    return Evaluation(_values(line), line.get("baseline", {})) if line else None


def write_report(
    folder: RunFolder, config: Config, facts: Mapping[str, str], evaluation: Evaluation | None
) -> None:
    lines = folder.logged()
    evaluation = evaluation or last_evaluation(lines)
    title = escape(f"{short_name(config.stage)}, preset {config.preset}")
    parts = [
        f"{REPORT_OPENING}{title}</title>",
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>',
        f"<h1>graphkit {title}</h1>",
        html_table(list(facts.items())),
    ]
    validated = [line for line in lines if line["split"] == "val"]
    if evaluation and validated:
        rows = [
            (name, figure_text(value), figure_text(evaluation.baseline.get(name)))
            for name, value in evaluation.metrics.items()
        ]
        parts += [
            f"<h2>Validation at step {validated[-1]['step']}</h2>",
            html_table(rows, ("", "model", "baseline")),
            f"<p>{escape(evaluation.protocol)}</p>",
            *map(_picture_row, evaluation.pictures),
        ]
    parts += ["<h2>Training</h2>", _charts([ln for ln in lines if ln["split"] == "train"], {})]
    if evaluation and len(validated) > 1:
        parts += ["<h2>Validation over time</h2><p>The dashed line is the baseline.</p>"]
        parts += [_charts(validated, evaluation.baseline)]
    parts += [
        f"<details><summary>Settings</summary><pre>{escape(config_text(config))}</pre></details>"
    ]
    write_atomically(folder.report, "\n".join([*parts, "</html>\n"]).encode(errors="replace"))


def _values(line: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in line.items() if key not in ("step", "split", "baseline")}


def _picture_row(pictures: Arrays) -> str:
    figures = [
        f'<figure><img alt="{escape(caption)}" src="data:image/png;base64,'
        f'{base64.b64encode(encode_png(picture)).decode()}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
        for caption, picture in pictures.items()
    ]
    return f'<div class="row">{"".join(figures)}</div>'


def _charts(lines: Sequence[Mapping[str, Any]], baseline: Mapping[str, float | None]) -> str:
    series: dict[str, list[tuple[int, float]]] = {}
    for line in lines:
        for name, value in _values(line).items():
            if isinstance(value, int | float):
                series.setdefault(name, []).append((line["step"], value))
    charts = [_chart(name, np.array(points), baseline.get(name)) for name, points in series.items()]
    return f'<div class="row">{"".join(charts)}</div>'


def _chart(name: str, points: np.ndarray, baseline: float | None) -> str:
    """Plain SVG, as every checkpoint rewrites the page. points: [n, 2] (step, value)."""
    if len(points) > _MAX_POINTS:
        points = np.array([chunk.mean(axis=0) for chunk in np.array_split(points, _MAX_POINTS)])
    steps, values = points.T
    levels = values if baseline is None else np.append(values, baseline)
    low, high, floor = levels.min(), levels.max(), _HEIGHT - _BOTTOM
    xs = _LEFT + (steps - steps[0]) / (np.ptp(steps) or 1) * (_WIDTH - _LEFT - 4)
    ys = floor - (levels - low) / ((high - low) or 1) * (floor - _TOP)
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=False))
    rule = f'<line x1="{_LEFT}" x2="{_WIDTH - 4}" y1="{ys[-1]:.1f}" y2="{ys[-1]:.1f}"/>'
    return (
        f'<figure><figcaption>{escape(name)}</figcaption><svg viewBox="0 0 {_WIDTH} {_HEIGHT}">'
        f'<rect x="{_LEFT}" y="{_TOP}" width="{_WIDTH - _LEFT - 4}" height="{floor - _TOP}"/>'
        f'<polyline points="{path}"/><circle cx="{xs[-1]:.1f}" cy="{ys[len(xs) - 1]:.1f}" r="2"/>'
        f"{'' if baseline is None else rule}"
        f'<text x="{_LEFT - 4}" y="{_TOP + 8}" text-anchor="end">{high:.3g}</text>'
        f'<text x="{_LEFT - 4}" y="{floor}" text-anchor="end">{low:.3g}</text>'
        f'<text x="{_LEFT}" y="{_HEIGHT - 5}">{steps[0]:.0f}</text>'
        f'<text x="{_WIDTH - 4}" y="{_HEIGHT - 5}" text-anchor="end">step {steps[-1]:.0f}</text>'
        "</svg></figure>"
    )
