"""`train`: the earlier stage if there is one, then the named one, surviving lost tasks."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from graphkit.config import Config
from graphkit.devices import server
from graphkit.errors import InputError, RunError, name_some
from graphkit.formats.space import is_full_disk, temporary_folder
from graphkit.graph.build import TrainGraph, build_graph
from graphkit.graph.label_ranges import check_labels
from graphkit.notices import Notice, collected, notify
from graphkit.runs.activity import Activity
from graphkit.runs.checkpoints import Checkpoints
from graphkit.runs.report import last_evaluation
from graphkit.runs.wording import change_text
from graphkit.runtime import tune_allocator
from graphkit.stage.base import Stage
from graphkit.stage.names import BUILT_IN, short_name
from graphkit.stage.settings import Settings, StageName
from graphkit.tower.determinism import deterministic_if
from graphkit.tower.failures import describe_op
from graphkit.training.batch_search import find_batch
from graphkit.training.events import Event, Finished, Started, with_notices
from graphkit.training.facts import start_event
from graphkit.training.loop import Loop
from graphkit.training.monitor import monitored
from graphkit.training.plan import Plan, make_plan, require_no_problems
from graphkit.training.request import Request, make_request
from graphkit.training.warm_start import WarmStart, open_source
from graphkit.training.workers import join_workers
from graphkit.weights.record import out_of_patience

_MAX_UNEXPLAINED_FAULTS = 3


def train(
    stage: StageName | None = None,
    settings: Settings | None = None,
    run_dir: str | Path | None = None,
    *,
    fork: str | Path | None = None,
    stop: Callable[[], bool] = lambda: False,
    trusted_network: bool = False,
) -> Generator[Event, None, None]:
    """Train a stage in `run_dir` (default `runs/<stage>`), or resume it there, yielding events.

    Without a `stage`, the run in `run_dir` continues with its own settings, and `settings` on top.
    `fork` is another run or its checkpoint, to continue in the same way in `run_dir`.

    When `stop()` becomes true, the step is finished and saved. `trusted_network` allows the port
    that a cluster needs. The last event is a `Finished`. Leaving the loop early saves too.
    """
    request = make_request(stage, settings or Settings(), run_dir, fork)
    tune_allocator(low_memory=request.config.devices.recompute)
    yield from map(Notice, request.unused_setting_warnings())
    yield from with_notices(_train(request, stop, trusted_network))


@dataclass(frozen=True)
class DryRun:
    """A description of what `train` would do. `earlier` is the stage that it would train first."""

    started: Started
    notices: list[Notice]
    warm_start: WarmStart | None
    earlier: Config | None

    def as_json(self) -> dict[str, Any]:
        """Return what `train --dry-run --json` prints.

        The keys are "run_dir", "step", "facts", "config", "notices", "earlier" (a config or None)
        and "warm_start". That is None, or has "source" and lists of variable names under "loaded",
        "reshaped", "missing", "excluded" and "unused".
        """
        started, start = self.started, self.warm_start
        lists = ("loaded", "reshaped", "missing", "excluded", "unused")
        return {
            "run_dir": str(started.run_dir),
            "step": started.step,
            "facts": started.facts,
            "config": started.config.model_dump(mode="json"),
            "earlier": self.earlier and self.earlier.model_dump(mode="json"),
            "warm_start": start
            and {"source": start.source, **{name: list(getattr(start, name)) for name in lists}},
            "notices": [asdict(notice) for notice in self.notices],
        }


def dry_run(request: Request) -> DryRun:
    """Open the data and the weights and build the graph, but write nothing. No GPU need exist."""
    with collected() as issued:
        plan = _plan(request, runs_here=request.finds_batch)
        graph = build_graph(plan.stage, plan.placement)
        warm_start = plan.warm_start(graph)
    started = start_event(plan, graph, plan.resumable, warm_start)
    earlier = None if plan.resumable else request.earlier()
    if earlier:
        weights = f"from stage {short_name(earlier.config.stage)}, which is trained first"
        started = replace(started, facts={**started.facts, "weights": weights})
    warnings = [*request.unused_setting_warnings(), *(warm_start.warnings() if warm_start else [])]
    notices = [*map(Notice, warnings), *plan.notices, *issued, *_graph_notices(plan.stage, graph)]
    notices += _label_notices(plan, graph)
    return DryRun(started, notices, warm_start, earlier.config if earlier else None)


def _plan(request: Request, runs_here: bool = True) -> Plan:
    """Return `make_plan`'s result, after searching for the batch size if that is `auto`.

    With `runs_here` false, as in a dry run, this machine need not have the requested GPUs.
    """
    plan = make_plan(request, runs_here)
    if request.fork and _is_over(plan):
        raise InputError(
            f"{request.fork.folder.path} ended early, as validation no longer improved, and so "
            "would its fork. Raise validation.patience, or add --set validation.patience=null."
        )
    if request.finds_batch and not _is_over(plan):
        return make_plan(request.with_batch(find_batch(plan.config)), runs_here)
    return plan


def _is_over(plan: Plan) -> bool:
    """Return whether the run has already reached its last step or stopped early."""
    if plan.resumable is None or plan.owes_validation:
        return False
    record, config = plan.resumable.record, plan.config
    return record.step >= config.train.steps or out_of_patience(
        record.best, config.validation.patience
    )


def _train(
    request: Request, stop: Callable[[], bool], trusted: bool, later: Plan | None = None
) -> Generator[Event, None, Finished]:
    """Train one stage under its folder's lock, after the earlier stage if it needs one.

    Yields events and returns the `Finished`. `trusted` is `--trusted-network`, and `later` is the
    plan of the stage that waits for this one. When `stop()` becomes true, the step is finished and
    saved, and the run ends.
    """
    folder = request.folder
    # A mistake should leave no folder behind, yet an existing one may only be read under its lock.
    plan = None if folder.path.exists() else _plan(request)
    folder.require_ours(request.config.train.steps)
    with _writing_to(folder.path), folder.locked():
        plan = plan or _plan(request)
        if earlier := None if plan.resumable else request.earlier():
            name, steps = short_name(earlier.config.stage), earlier.config.train.steps
            yield Notice(
                f"{name} is trained first, for {steps} steps. --set stages.{name}.train.steps=N "
                "changes that, and --init-from none skips it.",
                warning=False,
            )
            before = yield from _train(earlier, stop, trusted, plan)
            if before.reason == "interrupted":
                return before
            plan = replace(plan, source=open_source(plan.stage, str(earlier.folder.path)))
        if request.fork or not plan.resumable:
            folder.write_config(plan.config)  # written first, to mark the folder as the run's
        if later:  # the later stage's folder alone can then resume both stages
            later.folder.write_config(later.config)
        if request.fork and plan.resumable:
            request.fork.copy_to(folder, plan.resumable)
        yield from _set_damaged_aside(plan)
        if _is_over(plan):
            return (yield from _already_completed(plan))
        return (yield from monitored(plan, _run(plan, stop, trusted)))


def _set_damaged_aside(plan: Plan) -> Iterator[Notice]:
    """Move away the damaged checkpoints newer than the resumed one, yielding a warning for each."""
    if resumable := plan.resumable:
        for step, problem in resumable.damaged.items():
            aside = Checkpoints(plan.folder.checkpoints).set_aside(step)
            yield Notice(f"{problem} It is kept in {aside}; using step {resumable.record.step}.")


def _already_completed(plan: Plan) -> Generator[Event, None, Finished]:
    """Yield and return the `Finished` of a run that has no steps left, after any warnings."""
    assert plan.resumable
    config, record = plan.config, plan.resumable.record
    if unapplied := [change_text(c) for c in plan.changes if config.may_change(c.key)]:
        has_steps = record.step < config.train.steps
        remedy = "--set validation.patience=null" if has_steps else "a larger --steps"
        yield Notice(
            f"The run has no step left in which {name_some(unapplied)}, so nothing was changed. "
            f"Repeat the command with {remedy}."
        )
    activity = Activity.read(plan.folder.activity)
    if activity and activity.state == "failed":  # in a command that had asked for more steps
        activity.changed(state="finished", detail="").write(plan.folder.activity)
    evaluation = last_evaluation(plan.folder.log)
    if evaluation and record.former_bests and not record.best:
        yield Notice("The scores below are from other validation data. Use evaluate --data.")
    finished = Finished(config, plan.folder.path, record.step, "already completed", evaluation)
    yield finished
    return finished


def _run(plan: Plan, stop: Callable[[], bool], trusted: bool) -> Generator[Event, None, Finished]:
    """Build the graph and run the loop, in this process or on a cluster.

    Return the `Finished`. `trusted` is `--trusted-network`. When `stop()` becomes true, the step is
    finished and saved, and the run ends.
    """
    for notice in plan.notices:
        notify(notice)  # `notify` drops the repeats from validation or a later stage
    devices = plan.placement.options
    with deterministic_if(devices.deterministic):
        if devices.workers:
            gpus, threads = devices.gpus or 0, devices.threads
            own = server.start_server(
                devices.workers, 0, trusted_network=trusted, gpus=gpus, threads=threads
            )
            return (yield from _run_on_cluster(plan, stop, own.target))
        graph = build_graph(plan.stage, plan.placement)
        yield from _graph_notices(plan.stage, graph)
        yield from _label_notices(plan, graph)
        return (yield from Loop(plan, graph, plan.resumable, stop).run())


def _run_on_cluster(
    plan: Plan, stop: Callable[[], bool], target: str
) -> Generator[Event, None, Finished]:
    """Run the loop on the cluster whose session target is `target`, and return the `Finished`.

    After a fault, it waits for the lost tasks and resumes from the newest checkpoint. When `stop()`
    becomes true, the step is finished and saved, and the run ends.
    """
    config, resumable, unexplained = plan.config, plan.resumable, 0
    graph: TrainGraph | None = None
    while True:
        step = resumable.record.step if resumable else 0
        waited = yield from _wait_for_tasks(config, stop)
        if stop():
            finished = Finished(config, plan.folder.path, step, "interrupted", None)
            yield finished
            return finished
        unexplained = 0 if waited else unexplained
        if unexplained >= _MAX_UNEXPLAINED_FAULTS:
            raise RunError(
                f"The cluster failed {unexplained} times in a row although every task answers. "
                f"If a step takes over {config.devices.timeout_seconds:g} s, raise "
                "devices.timeout_seconds; also check that the tasks can reach each other."
            )
        loop = None
        try:
            placement = join_workers(plan, target)
            if graph is None or graph.placement.workers_read != placement.workers_read:
                graph = build_graph(plan.stage, placement)
                yield from _graph_notices(plan.stage, graph)
                yield from _label_notices(plan, graph)
            loop = Loop(plan, graph, resumable, stop)
            return (yield from loop.run(target))
        except server.TASK_FAULTS as error:
            saved = loop.saved_step if loop else step
            unexplained = 1 if saved > step else unexplained + 1
            yield Notice(f"Lost the cluster ({type(error).__name__}); back to step {saved}.")
        if saved > step:
            resumable = Checkpoints(plan.folder.checkpoints).newest_intact()


def _wait_for_tasks(config: Config, stop: Callable[[], bool]) -> Generator[Notice, None, bool]:
    """Wait until every task answers or `stop()` is true, and return whether any was missing.

    Yields a warning that names the missing tasks, and raises after `devices.wait_seconds`.
    """
    timeout = config.devices.wait_seconds
    deadline = time.monotonic() + timeout
    named: list[str] = []
    while not stop() and (silent := server.unresponsive_tasks(config.devices.workers)):
        if time.monotonic() > deadline:
            raise RunError(
                f"No answer from {name_some(silent)} for {timeout:g} s. Start "
                "'graphkit worker' there, then run this command again to resume."
            )
        if silent != named:
            yield Notice(f"No answer from {name_some(silent)}; waiting up to {timeout:g} s.")
        named = silent
    return bool(named)


def _graph_notices(stage: Stage[Any, Any], graph: TrainGraph) -> Iterator[Notice]:
    """Yield warnings about the built graph, such as variables that no gradient reaches."""
    rated = [
        e.group.name
        for e in graph.model.groups
        if "learning_rate" in e.own and "schedule" not in e.own
    ]
    if rated and type(stage).learning_rate != Stage.learning_rate:
        yield Notice(
            f"Group {name_some(rated)} has its own learning_rate, so it follows optimizer.schedule "
            "and not the stage's learning_rate(). Give it a rate_multiplier to follow that."
        )
    yield from map(Notice, graph.warnings)
    if graph.unreached:
        names = name_some(describe_op(graph.graph, name) for name in graph.unreached)
        yield Notice(f"No gradient reaches {names}; they will not train.", fault=True)
    if stray := graph.stray_updates:
        yield Notice(
            f"The update ops {name_some(op.name for op in stray)} never run. "
            "Hand moving statistics to context.update instead.",
            fault=True,
        )


def _label_notices(plan: Plan, graph: TrainGraph) -> list[Notice]:
    """Check a new run's labels against a user's model.

    Raise on problems, and return warnings. Built-in stages check their own data.
    """
    if plan.resumable or plan.config.stage in BUILT_IN:
        return []
    report = check_labels(plan.stage, graph, plan.splits, quick=True)
    require_no_problems(report)
    return list(map(Notice, report.warnings))


@contextmanager
def _writing_to(run_dir: Path) -> Iterator[None]:
    """Turn a full disk inside the block into a `RunError` that names `run_dir`."""
    try:
        yield
    except OSError as error:
        if not is_full_disk(error) or error.filename == str(temporary_folder()):
            raise
        raise RunError(
            f"No space left on the disk that holds {run_dir}. Its last checkpoint is intact. Free "
            "some space or lower checkpoints.keep, then run the same command to resume. If the "
            "disk has room, the cause is a quota, a limit on files or a lack of memory."
        ) from error
