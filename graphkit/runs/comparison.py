"""Runs side by side: their settings, their scores, and whether those can be compared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphkit.config.nested import leaves
from graphkit.formats.figures import figure_text
from graphkit.formats.tables import Table
from graphkit.runs.folder import RunFolder
from graphkit.runs.log import figures, metric_units
from graphkit.runs.status import Score, Status, run_status
from graphkit.runs.wording import direction_text, setting_text, step_text
from graphkit.stage.scores import ScoreQuartiles

SETTINGS_TITLE = "Settings that differ"
Scores = Mapping[str, float | None]


@dataclass(frozen=True)
class Comparison:
    """Several runs' settings and scores.

    The fields are the keys of `compare --json`. Each list has one entry for each run, except for
    `warnings`.
    """

    runs: Sequence[Status]
    #: The values last used of the settings that differ, or that did at some step.
    settings: Mapping[str, Sequence[Any]]
    #: Every metric of the best and of the last validation.
    best: Sequence[Scores]
    last: Sequence[Scores]
    #: Whether all were scored on the same data. None if fewer than two runs have scores.
    same_data: bool | None
    warnings: Sequence[str]
    #: The units that the stage gives for its metrics, by name.
    units: Sequence[Mapping[str, str]]

    def tables(self, every_metric: bool = True) -> list[Table]:
        """Return tables of the headline scores and the differing settings, a column for each run.

        `every_metric` adds all metrics of the best and the last validation. Empty tables are left
        out.
        """
        names = ["", *(run.run for run in self.runs)]
        metrics = [_score_cell(run.last or run.best, "metric") for run in self.runs]
        overview = [
            ["stage", *(run.stage for run in self.runs)],
            ["state", *(run.state for run in self.runs)],
            ["step", *map(step_text, self.runs)],
            ["metric", *map(self._with_unit, metrics)],
            ["direction", *map(direction_text, self.runs)],
            ["best", *(_score_cell(run.best, "value") for run in self.runs)],
            ["last", *(_score_cell(run.last, "value") for run in self.runs)],
            ["baseline", *(_score_cell(run.last, "baseline") for run in self.runs)],
            ["scored on", *(_score_cell(run.last, "count") for run in self.runs)],
        ]
        overview = [row for row in overview if any(row[1:])]
        settings = [
            [
                key,
                *(_history(run, key, value) for run, value in zip(self.runs, values, strict=True)),
            ]
            for key, values in self.settings.items()
        ]
        made = [Table("Runs", names, overview), Table(SETTINGS_TITLE, names, settings)]
        if every_metric:
            for kind, scores in (("best", self.best), ("last", self.last)):
                rows = [
                    [self._with_unit(name), *(figure_text(own.get(name)) for own in scores)]
                    for name in dict.fromkeys(name for own in scores for name in own)
                ]
                made.append(Table(f"At the {kind} validation", names, rows))
        return [table for table in made if table.rows]

    def _with_unit(self, metric: str) -> str:
        """Return text such as "rmse (m)", or just `metric` unless the runs give it one unit."""
        units = {own[metric] for own in self.units if metric in own}
        return f"{metric} ({units.pop()})" if len(units) == 1 else metric


class Basis(NamedTuple):
    """What a run's figures depend on, apart from how well it learnt."""

    #: The same number for runs that were scored on the same data. None if it was never scored.
    validation_data: int | None
    #: The settings under which it last trained, by dotted key.
    settings: Mapping[str, Any]


def compare_runs(folders: Sequence[RunFolder]) -> Comparison:
    """Compare the runs in `folders`, with warnings if their stages or validation data differ."""
    runs = [run_status(folder) for folder in folders]
    folders = [shown_folder(folder) for folder in folders]
    logs = [{line["step"]: line for line in folder.log.validations()} for folder in folders]
    best, last = (
        [figures(log.get(s.step, {})) if s else {} for log, s in zip(logs, scores, strict=True)]
        for scores in ([run.best for run in runs], [run.last for run in runs])
    )
    scored = {run.run: folder for run, folder in zip(runs, folders, strict=True) if run.last}
    groups = _by_validation_data(scored)
    settings, warnings = _differing(runs, folders), []
    if "stage" in settings:
        stages = ", ".join(dict.fromkeys(settings["stage"]))
        warnings.append(
            f"These runs are of different stages ({stages}), so losses and metrics of one name "
            "may measure different things."
        )
    if len(groups) > 1:
        has_one_metric = len({run.last.metric for run in runs if run.last}) == 1
        warnings.append(
            "These runs were scored on different data, or on data prepared differently, so their "
            f"scores cannot be compared: {' against '.join(', '.join(g) for g in groups)}."
            + (" Score each on the same with graphkit evaluate --data." if has_one_metric else "")
        )
    for name, folder in scored.items():
        if (record := folder.newest_record()) and record.former_bests:
            warnings.append(f"{name} changed to different data for validation along the way.")
    same_data = len(groups) == 1 if len(scored) > 1 else None
    units = [metric_units(folder.log.validations()) for folder in folders]
    return Comparison(runs, settings, best, last, same_data, warnings, units)


def run_bases(runs: Sequence[Status], folders: Sequence[RunFolder]) -> list[Basis]:
    """Return the `Basis` of each of `runs`, whose `folders` are in the same order."""
    pairs = list(zip(runs, map(shown_folder, folders), strict=True))
    groups = _by_validation_data({run.run: folder for run, folder in pairs if run.last})
    numbers = {name: number for number, names in enumerate(groups) for name in names}
    return [Basis(numbers.get(run.run), _as_used(run, folder)) for run, folder in pairs]


def shown_folder(folder: RunFolder) -> RunFolder:
    """Return the earlier stage's folder if the run is still in that stage, or else `folder`."""
    earlier = None if folder.newest_record() else folder.earlier_run()
    return earlier if earlier and run_status(earlier).stage == run_status(folder).stage else folder


def _as_used(run: Status, folder: RunFolder) -> dict[str, Any]:
    """Return the settings under which the run last trained, by dotted key.

    The checkpoint is preferred to `config.yaml`, which may hold edits under which no step has run.
    """
    saved = leaves(folder.stored_settings() or folder.current_settings() or {})
    return saved | {c.key: c.after for c in run.changes if c.step == run.checkpoint_step}


def _differing(runs: Sequence[Status], folders: Sequence[RunFolder]) -> dict[str, list[Any]]:
    """Return each run's value of every dotted key that differs now, or did at some step.

    A key that one of the runs lacks altogether is left out. `folders` has the folder of each of
    `runs`, and each list of values is in their order.
    """
    settings = [_as_used(run, folder) for run, folder in zip(runs, folders, strict=True)]
    shared = [key for key in settings[0] if all(key in own for own in settings)]

    def differs(key: str) -> bool:
        histories = [[change for change in run.changes if change.key == key] for run in runs]
        has_moved = key != "train.steps" and any(own != histories[0] for own in histories)
        return has_moved or any(own[key] != settings[0][key] for own in settings)

    return {key: [own[key] for own in settings] for key in filter(differs, shared)}


def _by_validation_data(folders: Mapping[str, RunFolder]) -> list[list[str]]:
    """Group the names of the runs in `folders` by the validation data that they were scored on.

    Checksums of the examples decide. If a run has none, the settings and the baseline scores do.
    `folders` is keyed by run name, and each run must have logged a validation.
    """
    records = {name: folder.newest_record() for name, folder in folders.items()}
    digests = {name: record and record.validation for name, record in records.items()}
    groups = defaultdict(list)
    for name, folder in folders.items():
        key: object = digests[name]
        if (record := records[name]) and record.former_bests and not record.best:
            key = name  # its last score is on validation data that it no longer uses
        elif not all(digests.values()):
            settings = folder.stored_settings() or folder.current_settings() or {}
            data, baseline = settings.get("data", {}), folder.log.validations()[-1].get("baseline")
            key = (
                str(data.get("val_paths") or data.get("paths")),
                settings["validation"].get("examples"),
                *map(figure_text, (baseline or {}).values()),
            )
        groups[key].append(name)
    return list(groups.values())


def _history(run: Status, key: str, value: Any) -> str:
    """Return a setting's first value and its changes as text, or `value` if it never changed.

    `key` is the dotted name of the setting, and `value` its current value. "train.steps" is always
    given as `value` alone.
    """
    changes = [change for change in run.changes if change.key == key]
    if not changes or key == "train.steps":
        return setting_text(value)
    later = [f"{setting_text(change.after)} after step {change.step:,}" for change in changes]
    return ", ".join([setting_text(changes[0].before), *later])


def _score_cell(score: Score | None, part: str) -> str:
    """Return the text of a score's `part`: "metric", "value", "baseline" or "count"."""
    if score is None:
        return ""
    return {
        "metric": score.metric or "",
        "value": f"{figure_text(score.value)} at step {score.step:,}",
        "baseline": figure_text(score.baseline),
        "count": ScoreQuartiles(**score.spread).count_text() if score.spread else "",
    }[part]
