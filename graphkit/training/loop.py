"""The training loop of one stage: step, log, validate, save."""

import math
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict

import tensorflow.compat.v1 as tf

from graphkit.data.state import StateError
from graphkit.errors import RunError
from graphkit.graph.build import TrainGraph
from graphkit.graph.runner import Runner, StepResult
from graphkit.inference.model import Model
from graphkit.notices import Notice
from graphkit.runs.checkpoints import Checkpoints, Resumable
from graphkit.stage.base import Evaluation
from graphkit.training.carried_state import open_state
from graphkit.training.event_file import EventWriter
from graphkit.training.events import Event, Finished, Reason, Stepped, Validated
from graphkit.training.facts import start_event
from graphkit.training.plan import Plan
from graphkit.training.profile import write_trace
from graphkit.training.resume import new_rate, thread_count, validation_digest
from graphkit.weights.record import READING, Best, Record, out_of_patience

_PROFILED_STEP = 3  # of this process: in earlier ones, the kernels still warm up
_STATE_HISTORY = 3  # checkpoints to which the state store can be rewound exactly


def is_due(step: int, every: int) -> bool:
    """The one rule for "every N steps"; 0 means never."""
    return every > 0 and step % every == 0


class Loop:
    """Trains from a checkpoint, or from the start, until the run ends or `stop()` is true."""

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
        self.evaluation: Evaluation | None = None
        self.skipped_in_a_row = 0
        self.failures: Counter[str] = Counter()

    def run(self, target: str = "") -> Generator[Event, None, Finished]:
        """`target` is the session's: empty for this process alone."""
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
            self.events.graph(self.graph.graph)
            self.model = stack.enter_context(Model(plan.stage, {}, plan.placement.local()))
            self.runner = stack.enter_context(
                Runner(self.graph, self.config, plan.splits.train, self.store, target)
            )
            if self.resumable:
                self.runner.restore(self.resumable.weights)
            else:
                loaded = warm_start.loaded if warm_start else {}
                stage = plan.stage
                self.runner.initialize(stage.starting_values(), loaded, stage.initial_weights())
            finished = yield from self._steps()
        yield finished
        return finished

    def _steps(self) -> Generator[Event, None, Finished]:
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
            except Exception as error:
                if runner.input_failed or isinstance(error, StateError):
                    self._save()
                raise
            events = self._after_step(result, trace, profile)
            try:
                for event in events:  # noqa: UP028  `yield from` would close `events` too
                    yield event
            except GeneratorExit:
                # Whoever was listening has failed or left, which should cost no training.
                if not sys.is_finalizing():
                    deque(events, maxlen=0)
                    self._save()
                raise
        self._save()
        return Finished(config, self.folder.path, runner.step, reason, self.evaluation)

    def _after_step(
        self, result: StepResult, trace: tf.RunMetadata | None, profile: bool
    ) -> Iterator[Event]:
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
            yield from new_rate(
                self.plan.changes, self.former_rate, result.scalars["learning_rate"]
            )
        yield from self._count_skipped(result.skipped)
        yield from self._count_failures(result.scalars, last)
        if self.plan.splits.val is not None and (last or is_due(step, config.validation.every)):
            yield self._validate()
        is_best = self.best is not None and self.best.step == step
        if is_best or (is_due(step, config.checkpoints.every) and not result.skipped):
            self._save()

    def _reason_to_end(self) -> Reason | None:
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
            self.folder.log.add(step, "train", result.scalars | timing | {"wall_time": time.time()})
            self.events.values(step, result.scalars, "")
            self.events.flush()

    def _count_skipped(self, why: str | None) -> Iterator[Notice]:
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if why else 0
        if not why:
            return
        train = self.config.train
        if self.skipped_in_a_row >= min(train.max_nonfinite, train.steps):
            kept = f"The checkpoint of step {self.saved_step} is kept. " if self.saved_step else ""
            raise RunError(
                f"{why}\nThat is {self.skipped_in_a_row} in a row, so training stops. {kept}"
                "Check those examples, or lower optimizer.learning_rate."
            )
        yield Notice(why, fault=True)

    def _count_failures(self, scalars: Mapping[str, float], last: bool) -> Iterator[Notice]:
        """Warn of the first, at each tenfold of the total, and at the end."""
        for name in self.graph.towers[0].output.failures:
            before = self.failures[name]
            self.failures[name] += round(scalars[name]) if math.isfinite(scalars[name]) else 0
            total = self.failures[name]
            if total and (last or not before or len(str(total)) > len(str(before))):
                yield Notice(
                    f"{total} {name.replace('_', ' ')} up to step {self.runner.step}, since this "
                    f"command started. metrics.jsonl has each logged step's count as {name}."
                )

    def _validate(self) -> Validated:
        stage, step, data = self.plan.stage, self.runner.step, self.plan.splits.val
        assert data is not None
        start = time.perf_counter()
        self.model.load(self.runner.model_weights())
        try:
            self.evaluation = result = stage.evaluate(
                self.model, data, self.config.validation.examples
            )
        except Exception:
            self._save()  # a bad validation file should cost no training
            raise
        grounds = {
            "baseline": result.baseline,
            "validation_spread": result.spread and asdict(result.spread),
        }
        timing = {"validation_seconds": time.perf_counter() - start, "wall_time": time.time()}
        self.folder.log.add(step, "val", {**result.metrics, **grounds, **timing})
        self.events.values(step, result.metrics, "val/")
        value, best = result.metrics.get(stage.best_metric), self.best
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

    def _save(self) -> None:
        step, keep = self.runner.step, self.config.checkpoints.keep
        if step == self.saved_step:
            return
        # The checkpoint comes last, so whatever it stands for is on disk when it appears.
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
        splits, config = self.plan.splits, self.config
        if self.best and not self.validation:
            self.validation = validation_digest(splits.val, config.validation.examples)
        return Record(
            step=self.runner.step,
            config=config.model_dump(mode="json"),
            roles=self.roles,
            best=self.best,
            metric=self.plan.stage.best_metric,
            higher_is_better=self.plan.stage.higher_is_better,
            validation=self.validation,
            former_bests=self.former_bests,
            state=self.store.digest() if self.store.fields else None,
            parent=self.parent,
            examples=len(splits.train),
            data_checksum=self.plan.data_checksum,
            threads=thread_count(config),
            reading=READING,
            changes=self.plan.all_changes,
            forked_from=self.resumable.record.forked_from if self.resumable else None,
        )
