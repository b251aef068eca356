"""A run's state as text, the same in the terminal and on pages."""

import json
import time
from typing import Any

from graphkit.formats.figures import figure_text
from graphkit.runs.status import Score, Status
from graphkit.stage.scores import ScoreQuartiles
from graphkit.weights.record import Change

_UNITS = (("days", 86_400), ("h", 3600), ("min", 60))


def setting_text(value: Any) -> str:
    """Return a setting's value as text: "none" if it is empty, and JSON unless it is a string."""
    if value is None or value in ([], {}):
        return "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def change_text(change: Change) -> str:
    """Return text such as "train.steps changes from 10 to 20"."""
    before, after = setting_text(change.before), setting_text(change.after)
    return f"{change.key} changes from {before} to {after}"


def dated_change_text(change: Change) -> str:
    """Return `change_text`, preceded by the step after which the change applies."""
    return f"after step {change.step:,}, {change_text(change)}"


def step_text(status: Status) -> str:
    """Return the progress as text such as "1,200 of 5,000"."""
    return f"{status.step:,} of {status.steps:,}"


def duration_text(seconds: float) -> str:
    """Return a duration as rounded text in s, min, h or days."""
    for unit, length in _UNITS:
        if seconds >= 1.5 * length:
            decimals = 1 if seconds < 10 * length else 0
            return f"{seconds / length:,.{decimals}f} {unit}"
    return f"{seconds:.0f} s"


def speed_text(status: Status) -> str:
    """Return the run's speed in steps/s or s/step, or "" if it is unknown."""
    if not (pace := status.seconds_per_step):
        return ""
    return f"{1 / pace:.3g} steps/s" if 1e-3 < pace < 1 else f"{pace:.3g} s/step"


def time_left_text(status: Status) -> str:
    """Return the time that the run has left, or "" if that is zero or unknown."""
    return duration_text(status.seconds_left) if status.seconds_left else ""


def direction_text(status: Status) -> str:
    """Return "higher is better" or "lower is better" for the run's metric, or "" if unknown."""
    return {True: "higher is better", False: "lower is better", None: ""}[status.higher_is_better]


def score_text(score: Score | None) -> str:
    """Return a score with its metric, baseline, step and example count, or "" for None."""
    if score is None:
        return ""
    baseline = "" if score.baseline is None else f" (baseline {figure_text(score.baseline)})"
    count = f", on {ScoreQuartiles(**score.spread).count_text()}" if score.spread else ""
    name = score.metric or "score"
    return f"{name} {figure_text(score.value)}{baseline} at step {score.step:,}{count}"


def status_rows(status: Status) -> list[tuple[str, str]]:
    """Return a (heading, text) row for each part of `status` that has something to show."""
    written = status.updated and time.strftime("%F %T %Z", time.localtime(status.updated))
    rows = {
        "stage": status.stage,
        "state": f"{status.state} ({status.detail})" if status.detail else status.state,
        "step": step_text(status),
        "speed": speed_text(status),
        "time left": time_left_text(status),
        "best": score_text(status.best),
        "last": score_text(status.last) if status.last != status.best else "",
        "checkpoint": status.checkpoint or "none yet",
        "forked from": status.forked_from,
        "changes": "\n".join(map(dated_change_text, status.changes)),
        "last wrote": written,
    }
    return [(name, text) for name, text in rows.items() if text]
