"""The state of a run, from its folder alone. Nothing is written."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from statistics import median
from typing import Any, Literal

from graphkit.errors import InputError
from graphkit.formats.files import list_folders
from graphkit.runs.activity import Activity
from graphkit.runs.folder import RunFolder
from graphkit.runs.log import Line, figures
from graphkit.stage.names import short_name
from graphkit.weights.locate import checkpoint_prefix
from graphkit.weights.record import Change, Record, out_of_patience

State = Literal["running", "finished", "stopped", "failed", "killed", "unreadable"]

_DEEPEST_RUN = 3  # levels below a folder of runs
_STEPS_FOR_PACE = 20


@dataclass(frozen=True)
class Score:
    """One validation's headline metric. `spread` has the fields of `ScoreQuartiles`."""

    metric: str | None
    value: float | None
    step: int
    baseline: float | None = None
    spread: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Status:
    """The state and progress of one run. The fields are the keys of `status --json`."""

    run: str
    stage: str
    state: State
    detail: str
    #: Updates done, whether saved or not, and the number at which the run ends.
    step: int
    steps: int
    seconds_per_step: float | None
    seconds_left: float | None
    best: Score | None
    last: Score | None
    higher_is_better: bool | None
    checkpoint: str | None
    checkpoint_step: int | None
    changes: Sequence[Change]
    forked_from: str | None
    #: When the run last wrote, in seconds since 1970.
    updated: float | None
    #: The command that resumes the run; None while it runs.
    resume: str | None


def find_runs(paths: Iterable[Path]) -> list[RunFolder]:
    """Return the runs in `paths`, each of which is a run folder or a folder of runs.

    Raises `InputError` if a path holds no run.
    """
    found: dict[Path, RunFolder] = {}
    for path in paths:
        if not path.is_dir():
            problem = "is no folder" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Give a run folder, or a folder of runs.")
        if not (runs := _runs_in(path, _DEEPEST_RUN)):
            raise InputError(f"{path} holds no run. Give a folder that was a train's --run-dir.")
        for run in runs:
            found.setdefault(run.path.resolve(), run)
    return list(found.values())


def _runs_in(path: Path, depth: int) -> list[RunFolder]:
    """Return the run at `path`, or else the runs up to `depth` levels below it."""
    try:
        if (folder := RunFolder(path)).holds_run():
            return [folder]
        inside = list_folders(path) if depth else []
    except (InputError, PermissionError):  # such as lost+found, or a run with a damaged config
        return [RunFolder(path)] if os.path.isfile(RunFolder(path).metrics) else []  # noqa: PTH113
    return [run for one in inside for run in _runs_in(one, depth - 1)]


def run_status(folder: RunFolder, is_live: bool | None = None) -> Status:
    """Return the status of the run in `folder`.

    Raise `InputError` if its settings are unreadable. The folder's lock shows whether it is
    running. The process that holds the lock passes `is_live` instead.
    """
    # The lock is checked before and after the files are read, so that a run which starts or ends
    # meanwhile is not taken for a killed one.
    was_locked = folder.is_locked()
    activity, record = Activity.read(folder.activity), folder.newest_record()
    if is_live is None:
        is_live = was_locked or folder.is_locked()
    if record is None and (earlier := folder.earlier_run()):
        before, is_known = run_status(earlier), folder.current_settings() is not None
        if before.state != "finished" or not is_known:
            return _in_earlier_stage(folder, before, is_live)
    settings = folder.current_settings()
    if settings is None:
        raise InputError(f"{folder.path} has no settings that can be read. Restore config.yaml.")
    steps, saved = int(settings["train"]["steps"]), record.step if record else 0
    recent, validations = folder.log.last_steps(), folder.log.validations()
    logged = recent[-1]["step"] if recent else 0
    state, detail = _state(is_live, activity, record, settings, logged)
    step = saved
    if state not in ("finished", "stopped") and detail != "starting":
        step = max(saved, logged, activity.step if activity else 0)
    pace = (activity and activity.seconds_per_step) or _logged_pace(recent)
    metric = _headline(record, validations) if record else None
    best = record.best if record else None
    at_best = next((line for line in validations if best and line["step"] == best.step), {})
    return Status(
        run=str(folder.path),
        stage=short_name(settings["stage"]),
        state=state,
        detail=detail,
        step=step,
        steps=steps,
        seconds_per_step=pace,
        seconds_left=_seconds_left(state, steps - (step if is_live else saved), pace),
        best=replace(_score(at_best, metric, best.step), value=best.value) if best else None,
        last=_score(validations[-1], metric, validations[-1]["step"]) if validations else None,
        higher_is_better=record.higher_is_better if record else None,
        checkpoint=str(checkpoint_prefix(folder.checkpoints, saved)) if record else None,
        checkpoint_step=saved if record else None,
        changes=_changes(record, activity, step),
        forked_from=record.forked_from if record else None,
        updated=activity.updated if activity else _last_written(folder),
        resume=None if is_live else resume_command(folder, settings, state == "finished"),
    )


def status_or_problem(folder: RunFolder) -> Status:
    """Return a run's status, with the state "unreadable" where `run_status` would raise."""
    try:
        return run_status(folder)
    except (InputError, OSError, OverflowError) as error:
        known: dict[str, Any] = dict.fromkeys(field.name for field in fields(Status))
        known.update(run=str(folder.path), state="unreadable", detail=str(error))
        known.update(stage="", step=0, steps=0, changes=())
        return Status(**known)


def resume_command(folder: RunFolder, settings: Mapping[str, Any], is_finished: bool) -> str:
    """Return the shell command that resumes the run in `folder`, given its nested `settings`.

    If it `is_finished`, the command doubles the steps or turns off early stopping, as needed.
    """
    words = ["graphkit", "train", "--run-dir", str(folder.path)]
    if is_finished:
        record, steps = folder.newest_record(), int(settings["train"]["steps"])
        if record and record.step >= steps:
            words += ["--steps", str(2 * record.step)]
        if _is_out_of_patience(record, settings):
            words += ["--set", "validation.patience=null"]
    if settings["devices"].get("workers"):
        words.append("--trusted-network")
    return shlex.join(words)


def _in_earlier_stage(folder: RunFolder, before: Status, is_live: bool) -> Status:
    """Return the status of a run whose own stage has not begun. `before` is its earlier stage's.

    `is_live` says that a process is working on the run now.
    """
    settings = folder.current_settings()
    later = f"before {short_name(settings['stage'])}" if settings else "the earlier stage"
    state = "stopped" if before.state == "finished" else before.state
    return replace(
        before,
        run=str(folder.path),
        state="running" if is_live else state,
        detail="; ".join(filter(None, [later, before.detail])),
        resume=resume_command(folder, settings, False) if settings and not is_live else None,
    )


def _state(
    is_live: bool,
    activity: Activity | None,
    record: Record | None,
    settings: Mapping[str, Any],
    logged: int,
) -> tuple[State, str]:
    """Return a run's state and a detail, which may be empty.

    `activity` is its status file, `record` its newest checkpoint's, and `logged` the last step in
    its log. `is_live` says that a process is working on the run now. `settings` is its config, as
    nested dictionaries.
    """
    saved = record.step if record else 0
    if is_live:
        if activity is None:
            return "running", "" if logged else "starting"
        return "running", activity.detail if activity.state == "running" else "starting"
    if activity and activity.state == "failed":
        return "failed", activity.detail
    if saved >= int(settings["train"]["steps"]):
        return "finished", ""
    if _is_out_of_patience(record, settings):
        return "finished", "early, as validation no longer improved"
    if activity and activity.state == "running":
        return "killed", f"{activity.process} exited without recording a status"
    if activity is None and logged > saved:  # a run that is stopped saves its last step
        return "killed", "or failed: early builds of 0.1.0 did not record which"
    return "stopped", ""


def _changes(record: Record | None, activity: Activity | None, step: int) -> Sequence[Change]:
    """Return the changed settings in `record`, and those of the unsaved steps up to `step`."""
    if record is None:
        return ()
    latest = activity.changes if activity else ()
    return (*record.changes, *(c for c in latest if record.step == c.step < step))


def _is_out_of_patience(record: Record | None, settings: Mapping[str, Any]) -> bool:
    patience = settings["validation"].get("patience")
    return bool(record and patience and out_of_patience(record.best, int(patience)))


def _logged_pace(recent: Sequence[Line]) -> float | None:
    """Return the median seconds per step of the last training lines, or None if there are none."""
    seconds = [taken for line in recent if (taken := figures(line).get("step_seconds"))]
    return median(seconds[-_STEPS_FOR_PACE:]) if seconds else None


def _seconds_left(state: State, steps: int, pace: float | None) -> float | None:
    """Return the seconds that `steps` more steps take at `pace` seconds each, or None if unknown.

    It is 0 if `state` is "finished".
    """
    return 0.0 if state == "finished" else pace and max(steps, 0) * pace


def _headline(record: Record, validations: Sequence[Line]) -> str | None:
    """Return the name of the metric that picks the best checkpoint, or None if it is unknown.

    Early builds of 0.1.0 stored only the best value, so the name is then looked up by that value in
    the log.
    """
    if record.metric or not (best := record.best):
        return record.metric
    lines = [figures(line) for line in validations if line["step"] == best.step]
    return next((n for line in lines for n, value in line.items() if value == best.value), None)


def _score(line: Mapping[str, Any], metric: str | None, step: int) -> Score:
    """Return the `Score` for `metric` in a validation's log line.

    `step` is the step to report it at. Its value is None if `metric` is None or not in the line.
    """
    baseline = (line.get("baseline") or {}).get(metric)
    return Score(
        metric, figures(line).get(metric or ""), step, baseline, line.get("validation_spread")
    )


def _last_written(folder: RunFolder) -> float | None:
    return folder.metrics.stat().st_mtime if folder.metrics.exists() else None
