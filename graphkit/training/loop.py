"""The training loop of one stage: step, log, validate, save."""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial

import tensorflow.compat.v1 as tf

from graphkit.data.state import StateError
from graphkit.devices.server import TASK_FAULTS
from graphkit.errors import RunError
from graphkit.graph.build import TrainGraph
from graphkit.graph.runner import Runner, StepResult
from graphkit.inference.model import SessionModel
from graphkit.notices import Notice
from graphkit.runs.checkpoints import Checkpoints, Resumable
from graphkit.stage.base import Evaluation
from graphkit.tower.failures import ModelFailure
from graphkit.training.carried_state import open_state
from graphkit.training.culprits import describe_examples, has_diverged
from graphkit.training.event_file import EventWriter
from graphkit.training.events import Event, Finished, Reason, Stepped, Validated
from graphkit.training.facts import start_event
from graphkit.training.plan import Plan
from graphkit.training.profile import write_trace
from graphkit.training.resume import (
    is_due,
    rate_change_notices,
    thread_count,
    validates_at,
    validation_digest,
)
from graphkit.weights.record import READING, Best, Record, out_of_patience

_PROFILED_STEP = 3  # counted from this command's start, since the first steps warm up
_VALIDATION_FIELDS = ("best", "validation", "val_checksum", "owes_validation")  # of a `Record`
_STATE_HISTORY = 3  # checkpoints to which the state store can be rewound exactly


class _TooManySkips(RunError):
    """Too many updates in a row were not finite."""


class Loop:
    """The training loop, which runs until the run ends or `stop()` is true.

    It resumes from `resumable`, or starts a new run if that is None.
    """

    def __init__(
        self, plan: Plan, graph: TrainGraph, resumable: Resumable | None, stop: Callable[[], bool]
    ) -> None:
        self.plan, self.graph, self.resumable, self.stop = plan, graph, resumable, stop
        self.config, self.folder = plan.config, plan.folder
        self.checkpoints = Checkpoints(plan.folder.checkpoints)
        self.best = resumable.record.best if resumable else None
        self.validation = resumable.record.validation if resumable else None
        self.former_bests = resumable.record.former_bests if resumable else ()
        self.roles = {name: role for name, role in graph.roles.items() if role != "accumulator"}
        self.parent = resumable.record.parent if resumable else None
        self.saved_step = resumable.record.step if resumable else 0
        # After a fault in a cluster, `resumable` may be newer than the plan's.
        owes = resumable and (
            plan.owes_validation
            if resumable is plan.resumable
            else resumable.record.owes_validation
        )
        self.validated_step = None if owes else self.saved_step
        self.evaluation: Evaluation | None = None
        #: The step and the loss of this command's first update.
        self.first_update: tuple[int, float] | None = None
        self.last_loss = 0.0
        #: What picks the best checkpoint. The loss of one of several optimisers cannot.
        is_contested = len(graph.turns) > 1 and plan.stage.best_metric == "loss"
        self.metric = None if is_contested else plan.stage.best_metric
        self.skipped_in_a_row = 0
        self.failures: Counter[str] = Counter()

    def run(self, target: str = "") -> Generator[Event, None, Finished]:
        """Train, yielding events, and return the last, which is a `Finished`.

        `target` is the `tf.Session` target: a cluster's master, or empty for this process alone.
        """
        plan, folder = self.plan, self.folder
        warm_start = None if self.resumable else plan.warm_start(self.graph)
        if warm_start:
            warm_start.require_fit()
            self.parent = warm_start.source
            yield from map(Notice, warm_start.warnings())
        ahead = range(self.saved_step + 1, self.config.train.steps + 1)
        self.checkpoints.require_free(ahead, self.roles)
        with ExitStack() as stack:
            record = self.resumable.record if self.resumable else None
            self.store = stack.enter_context(
                open_state(plan.stage.state_fields(), folder.state, record)
            )
            yield start_event(plan, self.graph, self.resumable, warm_start)
            folder.write_config(self.config)
            self.checkpoints.keep_model(plan.stage.model_file())
            folder.log.rewind(self.saved_step)
            self.former_rate = next(
                (ln.get("learning_rate") for ln in folder.log.last_steps()[::-1]), None
            )
            self.events = stack.enter_context(EventWriter(folder.path, self.saved_step))
            self.model = stack.enter_context(SessionModel(plan.stage, {}, plan.placement.local()))
            self.runner = stack.enter_context(
                Runner(self.graph, plan.stage, plan.splits.train, self.store, target)
            )
            write_graph = partial(self.events.graph, self.graph.graph)
            if self.resumable:
                self.runner.restore(self.resumable.weights, write_graph)
            else:
                self.runner.initialize(warm_start.loaded if warm_start else None, write_graph)
            if self.validated_step is None:
                yield self._validate_checkpoint()
            finished = yield from self._steps()
        yield finished
        return finished

    def _steps(self) -> Generator[Event, None, Finished]:
        """Take steps until the run ends, yielding their events. Save, and return a `Finished`."""
        config, runner = self.config, self.runner
        profiled_step = min(runner.step + _PROFILED_STEP, config.train.steps)
        while not (reason := self._reason_to_end()):
            step = runner.step + 1
            profile = config.summaries.profile and step == profiled_step
            trace = (
                tf.RunMetadata() if profile or is_due(step, config.summaries.trace_every) else None
            )
            try:
                result = runner.advance(trace)
            except BaseException as error:
                self._after_failed_step(step, error)
                raise
            events = self._after_step(result, trace, profile)
            try:
                for event in events:  # noqa: UP028  `yield from` would close `events` too
                    yield event
            except GeneratorExit:
                # The consumer of the events has failed or left. Finish the step and save it.
                if not sys.is_finalizing():
                    for _ in events:
                        pass
                    self._save()
                raise
            except _TooManySkips:
                raise
            except BaseException as error:  # such as a bad validation file
                self._save_after(error)
                raise
        self._save()
        return Finished(config, self.folder.path, runner.step, reason, self.evaluation)

    def _after_failed_step(self, step: int, error: BaseException) -> None:
        """Save the weights from before the failed `step`, and note its examples on `error`.

        Nothing is saved if the weights have diverged or were left half updated.
        """
        runner = self.runner
        if self.config.devices.workers and isinstance(error, TASK_FAULTS):
            return  # the variables may lie on the task that is lost
        with suppress(Exception):
            if not runner.is_consistent_after(error):
                return
            if isinstance(error, ModelFailure) and self._has_diverged():
                error.add_note(
                    "The weights have diverged, and are not saved. Lower the learning rate."
                )
                return
            self._save_after(error)
            if isinstance(error, ModelFailure):
                self.model.load(runner.model_weights())
                data, indices = self.plan.splits.train, runner.examples_of(step)
                error.add_note(describe_examples(self.model, data, step, indices))

    def _save_after(self, error: BaseException) -> None:
        """Try to save after `error`, and add a note to it on success. Failures are suppressed."""
        with suppress(Exception):
            self._save()
        if self.saved_step and self.saved_step == self.runner.step and not self.store.error:
            error.add_note(f"Step {self.saved_step} is saved, and the run resumes from there.")

    def _after_step(
        self, result: StepResult, trace: tf.RunMetadata | None, profile: bool
    ) -> Iterator[Event]:
        """Log a step, and validate and save if they are due, yielding the events.

        `trace` is set if the step was traced, and `profile` asks for a `Profiled` event from it.
        """
        config, step = self.config, self.runner.step
        last = step == config.train.steps
        self._log(result, last)
        if trace is not None:
            self.events.trace(step, trace)
            profiled = write_trace(trace, self.folder.traces / f"step-{step}.json")
            if profile:
                yield profiled
        yield Stepped(step, result.scalars, result.seconds, result.input_wait)
        if self.resumable and step == self.resumable.record.step + 1:
            yield from rate_change_notices(
                self.plan.changes, self.former_rate, result.scalars["learning_rate"]
            )
        if not result.skipped:
            self.last_loss = result.scalars["loss"]
            self.first_update = self.first_update or (step, self.last_loss)
        yield from self._count_skipped(result.skipped)
        yield from self._count_failures(result.scalars, last)
        if self._owes_validation():
            yield self._validate()
        is_best = self.best is not None and self.best.step == step
        if is_best or (is_due(step, config.checkpoints.every) and not result.skipped):
            self._save()

    def _owes_validation(self) -> bool:
        """Return whether a validation is due at the current step and has not yet succeeded."""
        step = self.runner.step
        is_due_now = self.plan.splits.val is not None and validates_at(step, self.config)
        return is_due_now and self.validated_step != step

    def _reason_to_end(self) -> Reason | None:
        """Return why training ends now, or None if it continues."""
        if self.runner.step >= self.config.train.steps:
            return "completed"
        if out_of_patience(self.best, self.config.validation.patience):
            return "no improvement"
        return "interrupted" if self.stop() else None

    def _log(self, result: StepResult, last: bool) -> None:
        step, summaries = self.runner.step, self.config.summaries
        self.events.summary(step, result.image_summary)
        if is_due(step, summaries.histograms_every):
            self.events.summary(step, self.runner.histograms())
        if last or is_due(step, summaries.log_every):
            timing = {"step_seconds": result.seconds, "input_wait": result.input_wait}
            self.folder.log.add(step, "train", result.scalars, **timing, wall_time=time.time())
            self.events.values(step, result.scalars, "")
            self.events.flush()

    def _count_skipped(self, why: str | None) -> Iterator[Notice]:
        """Count consecutive skipped updates, yielding a warning for each and raising at the limit.

        `why` explains why this update was skipped, and is None if it was applied.
        """
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if why else 0
        if not why:
            return
        train = self.config.train
        if self.skipped_in_a_row >= min(train.max_nonfinite, train.steps):
            if self.first_update and not self._has_diverged():
                self._save()
            kept = f"The checkpoint of step {self.saved_step} is kept. " if self.saved_step else ""
            raise _TooManySkips(
                f"{why}\nThat is {self.skipped_in_a_row} in a row, so training stops. {kept}"
                "Check those examples, or lower optimizer.learning_rate."
            )
        yield Notice(why, fault=True)

    def _has_diverged(self) -> bool:
        """Return whether the weights have clearly diverged since this command's first update.

        Such weights are no good to resume from, and saving them could prune good ones.
        """
        if self.first_update is None:
            return False
        step, loss = self.first_update
        self.model.load(self.runner.model_weights())
        data, examples = self.plan.splits.train, self.runner.examples_of(step)
        return has_diverged(self.model, data, examples, loss, self.last_loss)

    def _count_failures(self, scalars: Mapping[str, float], last: bool) -> Iterator[Notice]:
        """Add this step's `TowerOutput.failures` counts to their totals, yielding warnings.

        A warning comes at the first failure, whenever a total gains a digit, and at the `last`
        step. `scalars` holds the step's values by name, the counts among them.
        """
        for name in dict.fromkeys(n for t in self.graph.first_towers for n in t.output.failures):
            before = self.failures[name]
            self.failures[name] += round(scalars[name]) if math.isfinite(scalars[name]) else 0
            total = self.failures[name]
            if total and (last or not before or len(str(total)) > len(str(before))):
                yield Notice(
                    f"{total} {name.replace('_', ' ')} up to step {self.runner.step}, since this "
                    f"command started. metrics.jsonl has each logged step's count as {name}."
                )

    def _validate(self) -> Validated:
        """Score the current weights on the validation data, log the result and update the best."""
        stage, step, data = self.plan.stage, self.runner.step, self.plan.splits.val
        assert data is not None
        start = time.perf_counter()
        self.model.load(self.runner.model_weights())
        self.evaluation = result = stage.evaluate(self.model, data, self.config.validation.examples)
        self.folder.log.add(
            step,
            "val",
            result.metrics,
            baseline=result.baseline,
            validation_spread=result.spread and asdict(result.spread),
            validation_units=result.units,
            validation_seconds=time.perf_counter() - start,
            wall_time=time.time(),
        )
        self.validated_step = step
        self.events.values(step, result.metrics, "val/")
        value, best = result.metrics.get(self.metric or ""), self.best
        sign = 1 if stage.higher_is_better else -1
        if (
            value is not None
            and math.isfinite(value)
            and (not best or sign * (value - best.value) > 0)
        ):
            self.best = Best(step=step, value=value)
        elif best:
            self.best = Best(step=best.step, value=best.value, stale=best.stale + 1)
        return Validated(
            step, result, stage.best_metric, bool(self.best and self.best.step == step)
        )

    def _validate_checkpoint(self) -> Validated:
        """Repeat the validation that failed at the resumed step, and amend that step's record."""
        assert self.resumable
        validated = self._validate()
        before, now = self.resumable.record, self._record()
        # The other sections describe how the weights were trained, so they stay as stored.
        used = now.config.keys() & {"stage", "model", "data", "validation"}
        config = before.config | {key: now.config[key] for key in used}
        scored = {key: getattr(now, key) for key in _VALIDATION_FIELDS}
        self.checkpoints.write_record(before.model_copy(update={**scored, "config": config}))
        # If the user has mended the model to get this score, that is the model to keep with it.
        self.checkpoints.drop_own_model(before.step)
        return validated

    def _save(self) -> None:
        """Save a checkpoint of the current step, unless there is one, and prune old ones."""
        step, keep = self.runner.step, self.config.checkpoints.keep
        if step == self.saved_step:
            return
        # The checkpoint is written last, so its state and events are on disk when it appears.
        history = _STATE_HISTORY if keep == "all" else min(_STATE_HISTORY, keep + 1)
        with suppress(StateError):  # the weights are worth saving without their carried state
            self.store.commit([*self.checkpoints.steps(), step][-history:][0])
        self.events.flush()
        self.checkpoints.save(self._record(), self.runner.save)
        self.saved_step = step
        if keep != "all":
            self.checkpoints.prune(keep, [*self.former_bests, self.best.step if self.best else 0])
        if self.store.error:
            self.store.error.add_note(f"The weights are saved at step {step}.")
            raise self.store.error

    def _record(self) -> Record:
        """Return the record to store with a checkpoint of the current step."""
        splits, config = self.plan.splits, self.config
        if self.best and not self.validation:
            self.validation = validation_digest(splits.val, config.validation)
        return Record(
            step=self.runner.step,
            config=config.model_dump(mode="json"),
            roles=self.roles,
            best=self.best,
            metric=self.metric,
            higher_is_better=self.plan.stage.higher_is_better if self.metric else None,
            validation=self.validation,
            former_bests=self.former_bests,
            state=self.store.digest() if self.store.fields else None,
            parent=self.parent,
            examples=self.plan.data.examples,
            data_checksum=self.plan.data.first_example,
            train_checksum=self.plan.data.train,
            val_checksum=self.plan.data.val,
            owes_validation=self._owes_validation(),
            threads=thread_count(config),
            reading=READING,
            changes=self.plan.all_changes,
            forked_from=self.resumable.record.forked_from if self.resumable else None,
        )
