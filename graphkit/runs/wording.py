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
    if value is None or value in ([], {}):
        return "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def change_text(change: Change) -> str:
    before, after = setting_text(change.before), setting_text(change.after)
    return f"{change.key} changes from {before} to {after}"


def dated_change_text(change: Change) -> str:
    return f"after step {change.step:,}, {change_text(change)}"


def step_text(status: Status) -> str:
    return f"{status.step:,} of {status.steps:,}"


def duration_text(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.{int(seconds < 10 * length)}f} {unit}"
    return f"{seconds:.0f} s"


def speed_text(status: Status) -> str:
    if not (pace := status.seconds_per_step):
        return ""
    return f"{1 / pace:.3g} steps/s" if 1e-3 < pace < 1 else f"{pace:.3g} s/step"


def left_text(status: Status) -> str:
    return duration_text(status.seconds_left) if status.seconds_left else ""


def direction_text(status: Status) -> str:
    return {True: "higher is better", False: "lower is better", None: ""}[status.higher_is_better]


def score_text(score: Score | None) -> str:
    if score is None:
        return ""
    baseline = "" if score.baseline is None else f" (baseline {figure_text(score.baseline)})"
    count = f", on {ScoreQuartiles(**score.spread).count_text()}" if score.spread else ""
    name = score.metric or "score"
    return f"{name} {figure_text(score.value)}{baseline} at step {score.step:,}{count}"


def status_rows(status: Status) -> list[tuple[str, str]]:
    written = status.updated and time.strftime("%F %T %Z", time.localtime(status.updated))
    rows = {
        "stage": status.stage,
        "state": status.state + f" ({status.detail})" * bool(status.detail),
        "step": step_text(status),
        "speed": speed_text(status),
        "time left": left_text(status),
        "best": score_text(status.best),
        "last": score_text(status.last) * (status.last != status.best),
        "checkpoint": status.checkpoint or "none yet",
        "forked from": status.forked_from,
        "changes": "\n".join(map(dated_change_text, status.changes)),
        "last wrote": written,
    }
    return [(name, text) for name, text in rows.items() if text]
