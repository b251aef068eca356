"""Logs as `pages/curves.js` draws them.

There are `runs` (names), `marks` (changes of settings) and `sections` of `charts`. A chart has one
series for each run that logged its metric. A long series holds means, with `lows` and `highs`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.formats.figures import json_ready
from graphkit.pages.rendering import TEMPLATES
from graphkit.runs.log import Line, figures
from graphkit.runs.status import Status
from graphkit.runs.wording import dated_change_text

CURVE_SCRIPTS = (TEMPLATES / "elements.js", TEMPLATES / "curves.js")
_MOST_POINTS = 600


def curves(runs: Sequence[tuple[Status, Sequence[Line]]]) -> dict[str, Any]:
    """Return the JSON data that `curves.js` draws, from each run's status and log lines.

    "runs" lists the names. "marks" has a `run`, `step` and `text` for each changed setting. Each of
    "sections" has a `title`, a flag `folded` and `charts`, each with a `name` and `series`. A
    series has `run`, `baseline`, `steps`, `values`, `lows` and `highs`. Every `run` is an index
    into `runs`.
    """
    charts: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for number, (_, lines) in enumerate(runs):
        for split in ("val", "train"):
            own = [line for line in lines if line["split"] == split]
            baseline = (own[-1].get("baseline") or {}) if own else {}
            for name, points in _points(own).items():
                series = {"run": number, "baseline": baseline.get(name), **_thinned(points)}
                charts[split, name].append(series)
    headlines = [("val", status.last.metric) for status, _ in runs if status.last]
    main = [*dict.fromkeys(headlines), ("train", "loss"), ("train", "learning_rate")]

    def section(title: str, keys: Sequence[Any], folded: bool = False) -> dict[str, Any]:
        listed = [
            {
                "name": f"validation {name}" if split == "val" else name,
                "series": charts[split, name],
            }
            for split, name in keys
            if (split, name) in charts
        ]
        return {"title": title, "folded": folded, "charts": listed}

    rest = [key for key in charts if key not in main]
    sections = [
        section("", main),
        section("More of training", [key for key in rest if key[0] == "train"], folded=True),
        section("More of validation", [key for key in rest if key[0] == "val"], folded=True),
    ]
    marks = [
        {
            "run": number,
            "step": change.step,
            "text": (f"{status.run}: " if len(runs) > 1 else "") + dated_change_text(change),
        }
        for number, (status, _) in enumerate(runs)
        for change in status.changes
    ]
    return {
        "runs": [status.run for status, _ in runs],
        "marks": marks,
        "sections": [section for section in sections if section["charts"]],
    }


def _points(lines: Sequence[Line]) -> Mapping[str, np.ndarray]:
    """Return `[n, 2]` steps and values for each metric that was ever finite. Gaps are NaN."""
    found = defaultdict(list)
    for line in lines:
        for name, value in figures(line).items():
            found[name].append((line["step"], value))
    arrays = {name: np.array(points, float) for name, points in found.items()}
    return {name: points for name, points in arrays.items() if np.isfinite(points[:, 1]).any()}


def _thinned(points: np.ndarray) -> dict[str, Any]:
    """Return `[n, 2]` points as lists of `steps`, `values`, `lows` and `highs`.

    A long series is reduced to the mean, minimum and maximum of each of `_MOST_POINTS` bins. A
    short one has empty `lows` and `highs`.
    """
    steps, values = points.T
    thinned = {"values": values, "lows": values[:0], "highs": values[:0]}
    if len(steps) > _MOST_POINTS:
        starts = np.arange(_MOST_POINTS) * len(steps) // _MOST_POINTS
        counts = np.add.reduceat(np.isfinite(values).astype(float), starts)
        thinned = {
            "values": np.add.reduceat(np.nan_to_num(values), starts)
            / np.where(counts, counts, np.nan),
            "lows": np.fmin.reduceat(values, starts),
            "highs": np.fmax.reduceat(values, starts),
        }
        steps = steps[np.append(starts[1:], len(steps)) - 1]
    short = {name: [float(f"{v:.6g}") for v in own] for name, own in thinned.items()}
    return {"steps": steps.astype(int).tolist(), **json_ready(short)}
