"""From a stage to its training graph: input, towers, the update, summaries and saving."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import READ_KEY, WRITE_KEY, Field
from graphkit.devices.placement import Placement
from graphkit.errors import InputError
from graphkit.graph.feed import Input, batch_axes, build_input, call_python, join_batch, split_batch
from graphkit.graph.gradients import GradientPairs, average_gradients, dense_gradient
from graphkit.graph.optimizers import ParameterGroup, WeightAverage, assign_groups
from graphkit.graph.summaries import histogram_summaries, image_summaries, scalar_summaries
from graphkit.graph.towers import replicate
from graphkit.graph.update import Update, build_update
from graphkit.stage.base import Stage, example_fields
from graphkit.stage.settings import require_batch_fits
from graphkit.tower.call import call_tower, tower_scalars
from graphkit.tower.context import Context
from graphkit.tower.output import Tensors, TowerOutput
from graphkit.tower.variables import STATISTICS
from graphkit.weights.record import Role

_FOUND = "state_found"


@dataclass
class Feeds:
    """The Python calls of a running graph. They are looked up at run time, and only then."""

    #: The next micro-batch, in the order of `TrainGraph.fields`.
    next_batch: Callable[[], Sequence[np.ndarray]] | None = None
    #: `StateStore.read`, for a stage that carries state.
    read_state: Callable[[np.ndarray], Sequence[np.ndarray]] | None = None


@dataclass(frozen=True)
class Tower:
    output: TowerOutput
    scalars: Tensors  # the loss, its terms, the metrics
    gradients: GradientPairs  # dense, or None
    statistics: Mapping[str, tuple[tf.Variable, tf.Tensor]]
    #: `tf.GraphKeys.UPDATE_OPS` that the tower made instead of calling `Context.update`.
    stray_updates: Sequence[tf.Operation]
    #: Of layers or random draws that have one name, and so are tied.
    warnings: Sequence[str]


@dataclass(frozen=True)
class TrainGraph:
    """The named ops of one training graph."""

    graph: tf.Graph
    placement: Placement
    feeds: Feeds
    fields: Mapping[str, Field]
    input: Input
    towers: Sequence[Tower]
    update: Update
    groups: Sequence[ParameterGroup]
    #: Every variable by name, accumulators included, and the role of each.
    variables: Mapping[str, tf.Variable]
    roles: Mapping[str, Role]
    #: Trained variables, in the order of `update.squared_norms`, and those with no gradient.
    trained: Sequence[str]
    unreached: Sequence[str]
    #: The weights and statistics that no step may change.
    frozen: Collection[str]
    #: Fed with `update.accumulate`: which micro-batch of the update this is.
    micro_batch: tf.Tensor
    #: Fetched with `update.train`: the values to log, and the two summaries of them.
    scalar_names: Sequence[str]
    scalars: tf.Tensor
    scalar_summary: tf.Tensor
    image_summary: tf.Tensor
    #: Fetched with every micro-batch: `WRITE_KEY` and the next state. Empty without state.
    next_state: Tensors
    histogram_summary: tf.Tensor | None
    average: WeightAverage | None
    save_prefix: tf.Tensor
    save: tf.Operation

    def with_role(self, *roles: Role) -> dict[str, tf.Variable]:
        return {name: v for name, v in self.variables.items() if self.roles[name] in roles}


def build_graph(stage: Stage[Any], placement: Placement | None = None) -> TrainGraph:
    """Build what `train` runs, in a graph of its own. Needs neither data nor the devices."""
    placement = placement or Placement(stage.config.devices)
    require_batch_fits(stage)
    with tf.Graph().as_default():
        tf.set_random_seed(stage.config.seed)
        return _Builder(stage, placement).build()


class _Builder:
    def __init__(self, stage: Stage[Any], placement: Placement) -> None:
        self.stage, self.config, self.placement = stage, stage.config, placement
        self.feeds = Feeds()
        self.fields = example_fields(stage)
        self.state_fields = dict(stage.state_fields())
        self.groups: list[ParameterGroup] = []
        self.roles: dict[str, Role] = {}
        self.frozen: set[str] = set()
        self.last_gradients: list[tf.Tensor] = []
        with tf.device(placement.host_device):
            self.step = tf.train.create_global_step()
            self.step_value = self.step.read_value()
            self.micro_batch = tf.placeholder_with_default(np.int64(0), [], "micro_batch")

    def build(self) -> TrainGraph:
        config, host = self.config, self.placement.host_device
        with tf.device(host), tf.name_scope("input"):
            source, shares = self._input()
        towers = replicate(
            lambda index: self._tower(index, shares[index]),
            self.placement.device_setters(),
            config.seed,
        )
        means = self._mean_gradients(towers)
        gradients = [(gradient, variable) for gradient, variable in means if gradient is not None]
        if not gradients:
            raise InputError(
                "No variable gets a gradient: all are frozen, or the loss depends on none."
            )
        trained = [variable for _, variable in gradients]
        average = self._weight_average(trained)
        self.roles |= {shadow.op.name: "average" for shadow, _ in average.pairs} if average else {}

        first = towers[0]
        with tf.device(host), tf.name_scope("update"):
            next_state = self._next_state(source, towers)
            rate = tf.cast(self.stage.learning_rate(self.step_value), tf.float32)
            own_rates = [entry.own_rate(config, self.step_value) for entry in self.groups]
            per_tower = [
                tf.stack([tower.scalars[name] for name in first.scalars]) for tower in towers
            ]
            update = build_update(
                config,
                gradients=gradients,
                scalars=tf.add_n(per_tower) / len(towers),
                groups=self.groups,
                # The first tower alone: several writing to one variable would race.
                statistics=[u for name, u in first.statistics.items() if name not in self.frozen],
                average=average,
                rates=[rate if own is None else own for own in own_rates],
                step=self.step,
                step_value=self.step_value,
                after=[*next_state.values(), *first.output.images.values()],
            )
        self.roles |= {self.step.op.name: "step"}
        self.roles |= {
            v.op.name: "slot" for v in tf.global_variables() if v.op.name not in self.roles
        }
        self.roles |= {v.op.name: "accumulator" for v in tf.local_variables()}

        with tf.device(host), tf.name_scope("summaries"):
            logged = dict(zip(first.scalars, tf.unstack(update.scalars), strict=True))
            logged |= {"learning_rate": rate, "gradient_norm": update.gradient_norm}
            logged |= {
                f"learning_rate/{entry.group.name}": own
                for entry, own in zip(self.groups, own_rates, strict=True)
                if own is not None
            }
            scalars = tf.stack(list(logged.values()))
            scalar_summary = scalar_summaries(logged)
            image_summary = image_summaries(first.output.images, self._picture_count())
            histograms = histogram_summaries(trained) if config.summaries.histograms_every else None
        with tf.device(host), tf.name_scope("save"):
            saved = {v.op.name: v for v in tf.global_variables()}
            save_prefix = tf.placeholder(tf.string, [], "prefix")
            save = tf.raw_ops.SaveV2(
                prefix=save_prefix,
                tensor_names=list(saved),
                shape_and_slices=[""] * len(saved),
                # The read op that each variable comes with, which spares building thousands more.
                tensors=[tf.get_default_graph().as_graph_element(v) for v in saved.values()],
            )
        return TrainGraph(
            graph=tf.get_default_graph(),
            placement=self.placement,
            feeds=self.feeds,
            fields=self.fields,
            input=source,
            towers=towers,
            update=update,
            groups=self.groups,
            variables=saved | {v.op.name: v for v in tf.local_variables()},
            roles=self.roles,
            trained=[variable.op.name for variable in trained],
            unreached=[variable.op.name for gradient, variable in means if gradient is None],
            frozen=self.frozen,
            micro_batch=self.micro_batch,
            scalar_names=list(logged),
            scalars=scalars,
            scalar_summary=scalar_summary,
            image_summary=image_summary,
            next_state=next_state,
            histogram_summary=histograms,
            average=average,
            save_prefix=save_prefix,
            save=save,
        )

    def _input(self) -> tuple[Input, list[tuple[Tensors, dict[str, tf.Tensor]]]]:
        """The source, and for each tower its share of the batch and of the stored state."""
        feeds: Any = self.feeds
        size, towers = self.config.batch_size, self.config.devices.tower_count
        source = build_input(lambda: feeds.next_batch(), self.fields, size, self.config.input.mode)
        own = {name: source.batch[name] for name in self.stage.fields()}
        stored_fields = {_FOUND: Field((), "bool"), **self.state_fields}
        stored = {}
        if self.state_fields:
            keys = [source.batch[READ_KEY]]
            stored = call_python(lambda k: feeds.read_state(k), keys, stored_fields, size, "state")
        batches = split_batch(own, towers, batch_axes(self.fields))
        states = split_batch(stored, towers, batch_axes(stored_fields))
        return source, list(zip(batches, states, strict=True))

    def _tower(self, index: int, share: tuple[Tensors, dict[str, tf.Tensor]]) -> Tower:
        config, (batch, state) = self.config, share
        if self.placement.takes_turns(index):
            with tf.control_dependencies([tf.group(self.last_gradients)]):
                batch = {name: tf.identity(tensor) for name, tensor in batch.items()}
        size = config.batch_size // config.devices.tower_count
        first_example = self.micro_batch * config.batch_size + index * size
        context = Context(
            training=True,
            step=self.step_value,
            batch_size=size,
            position=self.step_value * config.examples_per_update + first_example,
            seed=config.seed,
            on_gpu=self.placement.on_gpu,
            save_memory=config.devices.recompute,
            compiled=config.devices.xla,
            compute_dtype=tf.bfloat16 if config.devices.precision == "mixed" else tf.float32,
            state_found=state.pop(_FOUND, None),
            state=state,
        )
        known_updates = len(tf.get_collection(tf.GraphKeys.UPDATE_OPS))
        with tf.xla.experimental.jit_scope() if config.devices.xla else nullcontext():
            output, warnings = call_tower(self.stage.tower, batch, context)
            scalars = tower_scalars(output)
            if index == 0:
                self._sort_variables(context)
                self.placement = self.placement.for_model(sum(g.parameters for g in self.groups))
            trained = [
                v for entry in self.groups if not entry.group.frozen for v in entry.variables
            ]
            gradients = [
                # Dense, because optimisers treat untouched rows of a sparse gradient differently,
                # and accumulation would then change the result.
                (None if gradient is None else dense_gradient(gradient, variable), variable)
                for gradient, variable in zip(
                    tf.gradients(scalars["loss"], trained), trained, strict=True
                )
            ]
        self.last_gradients = [gradient for gradient, _ in gradients if gradient is not None]
        stray = tf.get_collection(tf.GraphKeys.UPDATE_OPS)[known_updates:]
        return Tower(output, scalars, gradients, context.updates, stray, warnings)

    def _picture_count(self) -> tf.Tensor | int:
        """1 in the steps that are due for pictures and in the last, and otherwise 0."""
        if not (every := self.config.summaries.images_every):
            return 0
        done = self.step_value + 1
        return tf.cast(tf.equal(done % every, 0) | (done >= self.config.train.steps), tf.int32)

    def _sort_variables(self, context: Context) -> None:
        """Give the first tower's variables their roles and groups."""
        statistics = {v.op.name for v in tf.get_collection(STATISTICS)} | set(context.updates)
        model = {v.op.name: v for v in tf.global_variables() if v is not self.step}
        self.roles = {name: "statistic" if name in statistics else "weight" for name in model}
        weights = {name: v for name, v in model.items() if name not in statistics}
        moving = [name for name in model if name in statistics]
        self.groups, self.frozen = assign_groups(
            weights, moving, self.stage.groups(), self.config.optimizer
        )

    def _weight_average(self, trained: Sequence[tf.Variable]) -> WeightAverage | None:
        by_name = {v.name: g.options.average_decay for g in self.groups for v in g.variables}
        decays = [(v, decay) for v in trained if (decay := by_name[v.name]) is not None]
        return WeightAverage(decays) if decays else None

    def _mean_gradients(self, towers: Sequence[Tower]) -> GradientPairs:
        pairs = [tower.gradients for tower in towers]
        if self.placement.options.task_count > 1:
            # Within each machine first, so that one gradient per machine crosses the network.
            count, devices = self.placement.towers_per_task, self.placement.tower_devices
            starts = range(0, len(pairs), count)
            pairs = [average_gradients(pairs[s : s + count], devices[s]) for s in starts]
        return average_gradients(pairs)

    def _next_state(self, source: Input, towers: Sequence[Tower]) -> dict[str, tf.Tensor]:
        if set(towers[0].output.state) != set(self.state_fields):
            raise InputError(
                f"tower() returns the state {sorted(towers[0].output.state)}, "
                f"but state_fields() declares {sorted(self.state_fields)}."
            )
        if not self.state_fields:
            return {}
        joined = join_batch([t.output.state for t in towers], batch_axes(self.state_fields))
        return {WRITE_KEY: source.batch[WRITE_KEY], **joined}
