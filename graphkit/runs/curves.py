"""Logs as `pages/curves.js` draws them.

There are `runs` (names), `marks` (changes of settings) and `sections` of `charts`. A chart has one
series for each run that logged its metric, but runs whose figures cannot be compared get charts of
their own. A long series holds means, with `lows` and `highs`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphkit.errors import name_some
from graphkit.formats.figures import json_ready
from graphkit.pages.rendering import TEMPLATES
from graphkit.runs.comparison import Basis
from graphkit.runs.log import TIMINGS, Line, figures, metric_units
from graphkit.runs.status import Status
from graphkit.runs.wording import dated_change_text

CURVE_SCRIPTS = (TEMPLATES / "elements.js", TEMPLATES / "curves.js")
_MOST_POINTS = 600
#: Patterns of the settings that change what a loss, a training figure or a score measures.
_LOSS_SETTINGS = ("*loss*", "*weight_decay*", "model.penalties")
_TRAINING_SETTINGS = ("stage", "data.*", *_LOSS_SETTINGS)
_VALIDATION_SETTINGS = ("stage", "inference.*")

_Series = dict[str, Any]


class _Run(NamedTuple):
    """What decides the charts on which a run is drawn, and their captions."""

    label: str
    stage: str
    basis: Basis
    units: Mapping[str, str]


def curves(
    runs: Sequence[tuple[Status, Sequence[Line]]], bases: Sequence[Basis] = ()
) -> dict[str, Any]:
    """Return the JSON data that `curves.js` draws, from each run's status and log lines.

    `bases` has one entry for each run, and may be left out for a single run.

    "runs" lists the names, and "labels" short forms of them. "marks" has a `run`, `step` and `text`
    for each changed setting. Each of "sections" has a `title`, a flag `folded` and `charts`. A
    chart has a `name`, a `unit`, a `note` on what can be compared, a flag `noisy` if it may be
    smoothed, and `series`. A series has `run`, `baseline`, `steps`, `values`, `lows` and `highs`.
    Every `run` is an index into `runs`.
    """
    statuses, bases = [status for status, _ in runs], bases or [Basis(None, {})] * len(runs)
    labels = _short_names([status.run for status in statuses])
    units = [metric_units([line for line in own if line["split"] == "val"]) for _, own in runs]
    runs_shown = list(map(_Run, labels, (s.stage for s in statuses), bases, units))
    charts: dict[tuple[str, str], list[_Series]] = defaultdict(list)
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
            chart
            for split, name in keys
            if (split, name) in charts
            for chart in _charts(split, name, charts[split, name], runs_shown)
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
            "text": (f"{labels[number]}: " if len(runs) > 1 else "") + dated_change_text(change),
        }
        for number, (status, _) in enumerate(runs)
        for change in status.changes
    ]
    return {
        "runs": [status.run for status, _ in runs],
        "labels": labels,
        "marks": marks,
        "sections": [section for section in sections if section["charts"]],
    }


def _short_names(names: Sequence[str]) -> list[str]:
    """Return the paths `names` without the folders that they all start with."""
    paths = [Path(name).parts for name in names]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    return [str(Path(*parts[shared:])) for parts in paths]


def _charts(
    split: str, name: str, series: Sequence[_Series], runs: Sequence[_Run]
) -> Iterator[dict[str, Any]]:
    """Yield the charts of one metric of a `split`: one for each set of `series` that compare.

    Training figures and the validation loss are a stage's own, so stages get separate charts. So
    do scores on different validation data. The rate and the timings mean the same in every run.
    """
    is_scored, is_rate = split == "val", name.startswith("learning_rate")
    is_universal = not is_scored and (is_rate or name in TIMINGS)
    by_stage = not is_universal and (not is_scored or name == "loss")
    groups = defaultdict(list)
    for one in series:
        run = runs[one["run"]]
        data = run.basis.validation_data if is_scored else None
        groups[run.stage if by_stage else "", data].append(one)
    patterns: Sequence[str] = () if is_universal else _TRAINING_SETTINGS
    if is_scored:
        patterns = (*_VALIDATION_SETTINGS, *(_LOSS_SETTINGS if "loss" in name else ()))
    reasons = [
        reason
        for place, reason in enumerate(["are of another stage", "were scored on other data"])
        if len({key[place] for key in groups}) > 1
    ]
    for own in groups.values():
        drawn = [runs[one["run"]] for one in own]
        title, notes = f"validation {name}" if is_scored else name, []
        if reasons:
            title += f" of {name_some([run.label for run in drawn])}"
            notes.append(f"Drawn apart from runs that {' or '.join(reasons)}.")
        if differing := _differing_settings([run.basis for run in drawn], patterns):
            notes.append(f"These may not be comparable: the runs differ in {name_some(differing)}.")
        units = {run.units[name] for run in drawn if is_scored and name in run.units}
        yield {
            "name": title,
            "unit": " or ".join(sorted(units)),
            "note": " ".join(notes),
            "noisy": not is_scored and not is_rate,
            "series": own,
        }


def _differing_settings(bases: Sequence[Basis], patterns: Sequence[str]) -> list[str]:
    """Return the keys that match one of `patterns`, and that all of `bases` have but not alike."""
    first, *others = (basis.settings for basis in bases)
    return [
        key
        for key, value in first.items()
        if any(other.get(key, value) != value for other in others)
        and any(fnmatchcase(key, pattern) for pattern in patterns)
        and not key.startswith("data.val_")
    ]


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

    A long series is reduced to the mean, minimum and maximum of each of `_MOST_POINTS` bins,
    and its last point is kept as it is. A short one has empty `lows` and `highs`.
    """
    steps, values = points.T
    thinned = {"values": values, "lows": values[:0], "highs": values[:0]}
    if len(steps) > _MOST_POINTS:
        starts = np.arange(_MOST_POINTS) * len(steps) // _MOST_POINTS
        starts = np.union1d(starts, [len(steps) - 1])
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
