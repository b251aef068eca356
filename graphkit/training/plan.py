"""Everything that is decided, and can be refused, before a graph is built. Nothing is written."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from graphkit.config import Config, with_settings
from graphkit.config.limit_checks import require_trainable
from graphkit.config.nested import leaves
from graphkit.data.dataset import DataReport, Splits
from graphkit.devices.gpus import gpu_count
from graphkit.devices.placement import Placement
from graphkit.errors import InputError
from graphkit.graph.build import TrainGraph
from graphkit.notices import Notice, collected, notify, warn
from graphkit.runs.checkpoints import Checkpoints, Resumable
from graphkit.runs.folder import RunFolder
from graphkit.stage.base import Stage
from graphkit.stage.data_identity import DataIdentity, first_example_checksum
from graphkit.stage.settings import (
    fit_to_data,
    make_stage,
    require_batch_fits,
    require_data,
)
from graphkit.training import resume
from graphkit.training.request import Request
from graphkit.training.warm_start import Source, WarmStart, open_source, plan_warm_start
from graphkit.weights.record import MODEL_ROLES, READING, Best, Change


@dataclass(frozen=True)
class Plan:
    """The checked inputs of one stage's training: its data, devices, folder and first weights."""

    stage: Stage[Any, Any]
    folder: RunFolder
    placement: Placement
    splits: Splits
    data: DataIdentity
    #: The checkpoint to resume from; or else the weights for a warm start.
    resumable: Resumable | None
    source: Source | None
    #: The settings in which this command departs from `resumable`.
    changes: Sequence[Change] = ()
    #: Whether `resumable` is to be validated before the next step.
    owes_validation: bool = False
    #: Held back until the stage starts, which a finished run never does.
    notices: Sequence[Notice] = ()

    @property
    def config(self) -> Config:
        return self.stage.config

    @property
    def all_changes(self) -> tuple[Change, ...]:
        """The settings changed by earlier resumes of this run, and then by this command."""
        return (*(self.resumable.record.changes if self.resumable else ()), *self.changes)

    def warm_start(self, graph: TrainGraph) -> WarmStart | None:
        """Match `source`'s weights to `graph`'s variables. Return None if there is no source."""
        if self.source is None:
            return None
        shapes = {name: tuple(v.shape) for name, v in graph.with_role(*MODEL_ROLES).items()}
        return plan_warm_start(self.stage, shapes, self.source)


def make_plan(request: Request, runs_here: bool = True) -> Plan:
    """Open and check the data and the checkpoint that `request` needs, and return the plan.

    With `runs_here` false, as in a dry run, this machine need not have the requested GPUs.
    """
    with collected() as notices:
        return replace(_decide(request, runs_here), notices=notices)


def _decide(request: Request, runs_here: bool) -> Plan:
    config, folder, fork = request.config, request.folder, request.fork
    run_dir = fork.folder.path if fork else folder.path
    require_data(config)
    require_trainable(config, RunFolder(run_dir).stored_settings())
    folder.require_ours(config.train.steps)
    placement = _placement(config, runs_here)
    resumable = fork.resumable() if fork else Checkpoints(folder.checkpoints).newest_intact()
    if resumable:
        stored = resume.stored_config(config, resumable.record, run_dir)
        asked = request.with_schedule_of(stored)
        config = resume.keep_batch(asked, stored, request.gives_batch)
        config = with_settings(config, config.kept_on_resume(stored))
        config = request.with_settled_keys_of(config, stored.model_dump())
    else:
        config = with_settings(config, config.for_one_command)
        config = _with_split_of_start(request, config)
    fitted = fit_to_data(config).config
    stage = make_stage(with_settings(fitted, {"train.batch_size": fitted.batch_size}))
    require_batch_fits(stage)

    splits = stage.training_data()
    if not len(splits.train):
        raise InputError(f"There is no training example in {splits.train.description}.")
    report = stage.check_data(quick=True)
    # A run that an earlier release accepted must still resume, whatever newer checks find.
    has_older_readers = resumable is not None and resumable.record.reading < READING
    if not has_older_readers:
        require_no_problems(report)
    elif config.data.paths:
        warn(
            "This run began under a release that read some data sets differently, so its examples "
            "may change here. The changelog lists the differences, and graphkit check-data shows "
            "how this data is read now."
        )
    for text in (*report.problems[:5], *report.warnings):
        warn(text)
    data = DataIdentity.of(stage, splits)

    source, changes, owes = None, [], False
    if resumable:
        record = resumable.record
        resume.check_resume(stage, stored, record, data, run_dir)
        resume.note_kept_batch(asked, config, stored)
        if record.best and not resume.best_is_comparable(config, stored, record, splits.val, data):
            _warn_of_new_best(record.best)
            resumable = replace(resumable, record=record.without_best())
        owes = splits.val is not None and resume.owes_validation(
            stored, record, RunFolder(run_dir).log
        )
        kept = {"init": stored.init.model_dump(), **config.for_one_command}
        stage = make_stage(with_settings(stage.config, kept))
        changes = resume.changes_at(record.step, stored, stage.config)
        if edits := request.unused_edits(stored, stage.config):
            warn(
                f"{folder.config} had {', '.join(edits)}, which a command with --stage does not "
                "read, and replaces. Give them with --set, or edit it and use --run-dir alone."
            )
    elif config.init.source not in (None, "none"):
        source = open_source(stage, str(config.init.source))
    return Plan(stage, folder, placement, splits, data, resumable, source, changes, owes)


def _with_split_of_start(request: Request, config: Config) -> Config:
    """Return a new run's `config`, with the split of the run whose weights it starts from.

    That applies if its data has that run's paths or first example, as a copy or a grown one does.
    Another split would validate on examples that those weights were trained on.
    """
    record = request.record_of_start() if config.data.paths and not config.data.val_paths else None
    if record is None:
        return config
    alike = request.with_settled_keys_of(config, record.config, "data.split_")
    if leaves(record.config).get("data.paths") == [str(path) for path in config.data.paths]:
        return alike
    with suppress(InputError), collected():  # other data need not have the field to split by
        stage = fit_to_data(alike)
        data = stage.training_data().train
        if len(data) and first_example_checksum(stage, data) == record.data_checksum:
            return alike
    return config


def _placement(config: Config, runs_here: bool) -> Placement:
    """Return the towers' placement. Missing GPUs are an error only if the plan `runs_here`."""
    wanted = config.devices.gpus or 0
    if runs_here or wanted <= gpu_count():
        return Placement.on_this_machine(config.devices)
    text = f"This plan is for another machine: it needs {wanted} GPUs, and this has {gpu_count()}."
    notify(Notice(text, warning=False))
    return Placement(config.devices)


def require_no_problems(report: DataReport) -> None:
    """Raise `InputError` with the first few problems in `report`, if it has any."""
    if report.problems:
        raise InputError("\n".join([*report.problems[:5], "Run graphkit check-data for more."]))


def _warn_of_new_best(best: Best) -> None:
    warn(
        "The validation data or validation.examples has changed, so earlier scores cannot be "
        f"compared with new ones, and the best starts afresh. It was {best.value:.4g}, at step "
        f"{best.step}; that checkpoint is kept."
    )
