"""A session on a training graph, with its input running: start it, step it, save it."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import WRITE_KEY, Arrays, Dataset
from graphkit.data.state import StateStore
from graphkit.data.stream import ExampleStream, micro_batch_order
from graphkit.errors import InputError, RunError, name_some
from graphkit.graph.build import TrainGraph
from graphkit.graph.turns import TurnGraph, step_scalars
from graphkit.kernels.sessions import open_session
from graphkit.runtime import tensorflow_writing, tune_allocator
from graphkit.stage.base import Stage
from graphkit.stage.turns import Move, weight_of
from graphkit.tf_private import prepared, take_in_graph
from graphkit.tower.failures import explaining_model_errors, failed_op
from graphkit.tower.output import Tensors
from graphkit.weights.base import Weights
from graphkit.weights.matching import matching_weights
from graphkit.weights.record import AVERAGE_SUFFIX, MODEL_ROLES

_GRACE_SECONDS = 5
_UPDATE_SCOPES = ("update/", "optimizer/")

Job = Callable[[], None]


@dataclass(frozen=True)
class StepResult:
    """The results of one step. `seconds` is its wall time, including `input_wait` seconds."""

    scalars: dict[str, float]
    seconds: float
    input_wait: float
    image_summary: bytes
    #: Why an update was skipped, or None if all were applied.
    skipped: str | None
    #: The values of the tensors that `Runner` was given as `also`.
    also: Arrays


class Runner(AbstractContextManager["Runner"]):
    """A session on a training graph. Call `initialize` or `restore`, then `advance` per step.

    `target` is the session's address, and empty for this process alone. `also` names further
    tensors to fetch, for each of the graph's turns.
    """

    def __init__(
        self,
        graph: TrainGraph,
        stage: Stage[Any, Any],
        data: Dataset,
        store: StateStore,
        target: str = "",
        also: Sequence[Tensors] = (),
    ) -> None:
        self.step = 0
        self._stage, self._config = stage, stage.config
        self._graph, self._data, self._store = graph, data, store
        self._session = open_session(graph.graph, graph.placement.session_config(), target)
        self._coordinator = tf.train.Coordinator()
        self._stream: ExampleStream | None = None
        self._worker_failed = False
        self._is_warm = False
        self._is_between_turns = False
        # Each set of fetches that runs the towers costs a graph optimisation, and so does tracing.
        self._train = [
            [dict(own), *turn.train_fetches]
            for turn, own in zip(graph.turns, also or [{} for _ in graph.turns], strict=True)
        ]
        feed = graph.feed
        self._fed = [feed.micro_batch, feed.ends_step] if len(graph.plan.moves) > 1 else []

    def initialize(self, warm_start: Arrays | None = None, meanwhile: Job | None = None) -> None:
        """Start a new run at step 0.

        Each variable takes its value from the last of these that has one: its initialiser, the
        stage's `starting_values`, `warm_start`, and the stage's `initial_weights`. `warm_start` has
        arrays by variable name, without ":0", and may name only variables of the graph.

        `meanwhile` is called on another thread, while TensorFlow optimises the step on one core.
        """
        variables = self._graph.variables
        layers = (self._stage.starting_values(), warm_start or {}, self._stage.initial_weights())
        values = {name: layer[name] for layer in layers for name in layer}
        for weight in layers[1]:  # for the averages that a model's own optimiser keeps
            if (name := weight + AVERAGE_SUFFIX) in variables and name not in layers[2]:
                values[name] = values[weight]
        self._start(values, self._graph.average and self._graph.average.reset, meanwhile)

    def restore(self, checkpoint: Weights, meanwhile: Job | None = None) -> None:
        """Resume from a checkpoint of this run: set the variables and `step`, and start input.

        `meanwhile` is as for `initialize`.
        """
        sums = self._graph.with_role("accumulator")
        saved = {name: v for name, v in self._graph.variables.items() if name not in sums}
        # Version 0.1.0 kept no average for a group that asked for its own.
        unaveraged = [name for name in self._graph.with_role("average") if name not in checkpoint]
        stored = {name: v for name, v in saved.items() if name not in unaveraged}
        values = dict(matching_weights(stored, checkpoint, str(checkpoint.path)))
        values |= {name: values[name.removesuffix(AVERAGE_SUFFIX)] for name in unaveraged}
        self.step = int(values[tf.GraphKeys.GLOBAL_STEP])
        self._start({name: values[name] for name in saved}, None, meanwhile)

    def advance(self, trace: tf.RunMetadata | None = None) -> StepResult:
        """Make one step, in which each turn updates its weights.

        `trace` receives a full trace of the runs that apply the updates.
        """
        graph, start = self._graph, time.perf_counter()
        waited, images, also = 0.0, b"", dict[str, np.ndarray]()
        states: list[Arrays] = []
        skipped: list[str] = []
        results: list[list[dict[str, float]]] = [[] for _ in graph.turns]
        for number, move in enumerate(graph.plan.moves, 1):
            turn, is_last = graph.turns[move.turn], number == len(graph.plan.moves)
            own_states: list[Arrays] = []
            for micro_batch in micro_batch_order(self._config.train.accumulate):
                fetched, wait = self._run(move, micro_batch, is_last, trace)
                waited += wait
                own_states.insert(0, fetched[-1])
            self._is_between_turns = not is_last
            extra, (_, applied, squared_norms, values), image_summary, _ = fetched
            scalars = dict(zip(turn.names, values.tolist(), strict=True))
            results[move.turn].append(scalars)
            if not move.batch:
                images, also = images + image_summary, also | extra  # protocol buffers concatenate
            if not applied:
                skipped.append(self._skipped_message(turn, scalars, squared_norms))
            elif turn.next_state:
                states += own_states
        if not self._is_warm:
            tune_allocator(self._config.devices.recompute)  # frees what start-up left behind
            self._is_warm = True
        for state in states:
            self._store.write(self.step + 1, state[WRITE_KEY], state)
        self.step += 1
        scalars, seconds = step_scalars(graph.turns, results), time.perf_counter() - start
        return StepResult(scalars, seconds, waited, images, next(iter(skipped), None), also)

    def is_consistent_after(self, error: BaseException) -> bool:
        """After `advance` raised `error`, return whether the variables are consistent, to be saved.

        No variable changes before all of an update's gradients are computed. So they are consistent
        unless the update itself failed, only some of the step's turns were taken, or the carried
        state was not stored. This may advance `step`, if the update was completed.
        """
        if self._is_between_turns:
            return False
        if self.input_failed:
            return True
        if isinstance(cause := error.__cause__ or error, tf.errors.OpError):
            failed = failed_op(cause)
            if failed is None or (failed.startswith(_UPDATE_SCOPES) and "tower_" not in failed):
                return False
        elif len(self._graph.plan.moves) > 1:
            return False  # an interrupt may have come just after the first turn's update
        done = int(self._session.run(self._graph.variables[tf.GraphKeys.GLOBAL_STEP]))
        # Saving is safe after the store has failed, because the checkpoint records the failure.
        if not self._graph.turns[0].next_state or self._store.error:
            self.step = done
        return done == self.step

    @property
    def input_failed(self) -> bool:
        """Whether loading an example raised. The step that wanted it has changed nothing."""
        return bool(self._stream and self._stream.error) or self._worker_failed

    def examples_of(self, step: int) -> list[int]:
        """Return the dataset indices of the examples in update number `step`, counting from 1."""
        assert self._stream
        return self._stream.indices(step - 1)

    def model_weights(self) -> dict[str, np.ndarray]:
        """Return the current weights and statistics by name, preferring moving averages."""
        averages, names = self._graph.with_role("average"), self._graph.with_role(*MODEL_ROLES)
        return self._session.run({n: averages.get(n + AVERAGE_SUFFIX, names[n]) for n in names})

    def histograms(self) -> bytes:
        """Return a serialised summary with a histogram of each trained weight."""
        return self._session.run(self._graph.histograms)

    def save(self, prefix: Path) -> None:
        """Write the variables to a TensorFlow checkpoint whose files start with `prefix`."""
        with tensorflow_writing(prefix):
            self._session.run(self._graph.save.op, {self._graph.save.prefix: bytes(prefix)})

    def __exit__(self, *details: object) -> None:
        if self._stream:
            self._stream.close()
        self._coordinator.request_stop()
        try:
            self._coordinator.join(stop_grace_period_secs=_GRACE_SECONDS, ignore_live_threads=True)
        finally:
            self._close_session()

    def _close_session(self) -> None:
        if not self._config.devices.workers:
            self._session.close()
            return
        # Closing waits for a frozen task however long that takes, whatever the timeout.
        closing = threading.Thread(target=self._session.close, daemon=True)
        closing.start()
        closing.join(_GRACE_SECONDS)

    def _start(self, values: Arrays, then: tf.Operation | None, meanwhile: Job | None) -> None:
        """Set the variables, optimise the step and start the input pipeline.

        A variable takes its array in `values`, or else its initialiser's. `then` runs after that.
        """
        feed = self._graph.feed
        part = 0, self._graph.placement.readers
        self._stream = ExampleStream(
            self._data, feed.fields, self._config, self.step, part, self._graph.plan.batches
        )
        feed.callbacks.next_batch = self._stream.next_batch
        feed.callbacks.read_state = self._store.read
        # This comes first, because other threads would only take Python's time from it.
        take_in_graph(self._session)
        with ThreadPoolExecutor(2, "graphkit-start") as pool:
            jobs = [pool.submit(self._set_variables, values, then)]
            jobs += [pool.submit(meanwhile)] if meanwhile else []
            self._run_train = [prepared(self._session, own, self._fed) for own in self._train]
        for job in jobs:
            job.result()
        for runner in feed.input.runners:
            runner.create_threads(self._session, self._coordinator, daemon=True, start=True)
        if feed.sends:
            with self._explaining_errors():
                self._session.run(feed.sends.first)
            self._stream.waited_since(0.0)

    def _set_variables(self, values: Arrays, then: tf.Operation | None) -> None:
        """Run the initialisers, with `values` fed to theirs, and `then`. Fill the replicas."""
        graph = self._graph
        feeds = {graph.variables[name].initializer.inputs[1]: values[name] for name in values}
        initializers = [variable.initializer for variable in graph.variables.values()]
        self._session.run([*initializers, graph.feed.input.initializer], feeds)
        if then:
            self._session.run(then)
        if graph.replicas:
            self._session.run(graph.fill_replicas)

    def _run(
        self, move: Move, micro_batch: int, ends_step: bool, trace: tf.RunMetadata | None
    ) -> tuple[Any, float]:
        """Run one micro-batch of `move`; return its fetched values and its seconds of input wait.

        Micro-batch 0 runs last: it applies the update, raises the step if `ends_step`, and adds to
        `trace` if that is given. Its values are [the values of `also`, *those of `train_fetches`],
        and any other's are those of `accumulate_fetches`. Both end with the next state by name.
        """
        assert self._stream
        start = time.perf_counter()
        number = move.batch * self._config.train.accumulate + micro_batch
        values = [np.array(n, np.int64) for n in (number, ends_step)] if self._fed else []
        with self._explaining_errors():
            if micro_batch:
                fetches = self._graph.turns[move.turn].accumulate_fetches
                fetched = self._session.run(fetches, {self._graph.feed.micro_batch: number})
            elif trace is None:
                fetched = self._run_train[move.turn](*values)
            else:
                options, own = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE), tf.RunMetadata()
                feeds = dict(zip(self._fed, values, strict=True))
                fetched = self._session.run(self._train[move.turn], feeds, options, own)
                trace.MergeFrom(own)
        return fetched, self._stream.waited_since(start)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn TensorFlow's errors in the block into their cause: memory, input, state or model."""
        assert self._stream
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            raise RunError(self._out_of_memory_message()) from error
        except tf.errors.OpError as error:
            if cause := self._stream.error or self._store.error:
                raise cause from None
            if isinstance(error, tf.errors.OutOfRangeError):
                for text in filter(None, self._session.run(self._graph.feed.worker_errors)):
                    self._worker_failed = True
                    raise InputError(text.decode()) from None
            with explaining_model_errors(self._graph.graph, always=True):
                raise

    def _skipped_message(
        self, turn: TurnGraph, scalars: dict[str, float], squared_norms: np.ndarray
    ) -> str:
        """Return the message for a skipped update, naming its non-finite values and examples.

        `scalars` are the values of `turn` by name, and `squared_norms` has one entry for each of
        its update's `means`, in their order.
        """
        names = map(self._data.name, self.examples_of(self.step + 1))
        terms = [n for n in turn.towers[0].output.losses if not np.isfinite(scalars[n])]
        variables = list(map(weight_of, compress(turn.update.means, ~np.isfinite(squared_norms))))
        causes = [f"loss term {name_some(terms)}"] if terms else []
        causes += [f"the gradient of {name_some(variables, 3)}"] if variables else []
        which = f"'s turn {turn.turn.name}" if len(self._graph.turns) > 1 else ""
        return (
            f"Step {self.step + 1}{which} was skipped: NaN or infinity in "
            f"{' and in '.join(causes) or 'the gradient norm or a moving statistic'}. "
            f"Its examples: {name_some(names, 8)}."
        )

    def _out_of_memory_message(self) -> str:
        """Return the message for running out of memory, with the flags that could help."""
        config = self._config
        halved, towers = config.batch_size // 2, config.devices.tower_count
        remedies = [] if config.devices.recompute else ["--recompute"]
        if halved and halved % towers == 0 and config.batch_size % 2 == 0:
            remedies.append(
                f"--batch-size {halved} --accumulate {config.train.accumulate * 2} "
                "(the same examples per update)"
            )
        remedies.append("a smaller --batch-size with --accumulate, or a smaller --size")
        return (
            f"Out of memory at step {self.step + 1}, with {config.tower_batch_size} examples "
            f"per tower. Try {'; or '.join(remedies)}."
        )


@contextmanager
def trial_runner(
    graph: TrainGraph, stage: Stage[Any, Any], data: Dataset, also: Sequence[Tensors] = ()
) -> Iterator[Runner]:
    """Yield a `Runner` that starts as a new run would, but keeps its carried state in memory.

    It trains on `data`. `also` has further tensors to fetch in each turn, whose values come
    back under the same keys in `StepResult.also`.
    """
    with (
        StateStore(stage.state_fields()) as store,
        Runner(graph, stage, data, store, also=also) as runner,
    ):
        runner.initialize()
        yield runner
