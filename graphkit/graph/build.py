"""Building a stage's training graph. `build_graph` follows the order in which a step runs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import WRITE_KEY
from graphkit.devices.all_reduce import machine_sums
from graphkit.devices.placement import Placement
from graphkit.errors import InputError
from graphkit.graph.average import WeightAverage, build_average
from graphkit.graph.feed import Feed, batch_axes, build_feed, join_batch
from graphkit.graph.groups import ModelVariables, classify_variables
from graphkit.graph.passes import Tower, backward, forward, ops_of
from graphkit.graph.replicas import (
    Variables,
    current_value,
    fill_replicas,
    read_once_per_machine,
    replicate,
)
from graphkit.graph.summaries import Summaries, build_summaries, image_summary_when_due
from graphkit.graph.synchronising import connect
from graphkit.graph.update import Update, build_update, reached_weights
from graphkit.runtime import collector_paused
from graphkit.stage.base import Stage
from graphkit.stage.settings import require_batch_fits
from graphkit.tower.determinism import deterministic_if
from graphkit.tower.output import Tensors
from graphkit.tower.sums import tree_sum
from graphkit.tower.variables import STATISTICS, by_name
from graphkit.weights.record import Role


@dataclass(frozen=True)
class Save:
    """An `op` that checkpoints the variables, except accumulators, at the path fed to `prefix`."""

    op: tf.Operation
    prefix: tf.Tensor


@dataclass(frozen=True)
class TrainGraph:
    """The named ops of one training graph."""

    graph: tf.Graph
    placement: Placement
    feed: Feed
    towers: Sequence[Tower]
    model: ModelVariables
    average: WeightAverage | None
    #: Fetched with every micro-batch: `WRITE_KEY` and the next state. Empty without state.
    next_state: Tensors
    update: Update
    summaries: Summaries
    #: Every variable by name, accumulators included and replicas not, and the role of each.
    variables: Mapping[str, tf.Variable]
    roles: Mapping[str, Role]
    #: The variable copies of each tower after the first, by stored name, and the op that sets them.
    replicas: Sequence[Variables]
    fill_replicas: tf.Operation
    save: Save

    @property
    def gradients(self) -> Tensors:
        """The mean gradients by weight name, unclipped, in the order of `update.squared_norms`.

        A weight on which the loss does not depend has no entry.
        """
        return self.update.means

    @property
    def train_fetches(self) -> list[Any]:
        """The fetches of the `Session.run` that applies an update.

        They are a list, the image summary and `next_state`. The list has the update op, whether it
        was applied, the gradients' squared norms, and the vector of scalars to log.
        """
        update, summaries = self.update, self.summaries
        return [
            [update.train, update.applied, update.squared_norms, summaries.values],
            summaries.images,
            self.next_state,
        ]

    @property
    def accumulate_fetches(self) -> list[Any]:
        """The fetches of each earlier `Session.run` of an update, which only accumulates.

        They are [a list of ops, `next_state`], so only the last gives values.
        """
        sends = [self.feed.sends.next] if self.feed.sends else []
        return [[self.update.accumulate, *sends], self.next_state]

    @property
    def unreached(self) -> list[str]:
        """The names of the weights that should train, but on which the loss does not depend."""
        return [name for name in self.model.trainable if name not in self.gradients]

    def with_role(self, *roles: Role) -> dict[str, tf.Variable]:
        """Return the variables that have any of `roles`, by name."""
        return {name: v for name, v in self.variables.items() if self.roles[name] in roles}


def build_graph(stage: Stage[Any, Any], placement: Placement | None = None) -> TrainGraph:
    """Build the stage's training graph in a new `tf.Graph`.

    `placement` defaults to the config's devices. Neither the data nor those devices need exist.
    """
    config = stage.config
    placement = placement or Placement(config.devices)
    host = placement.host_device
    require_batch_fits(stage)
    with (
        collector_paused(),
        tf.Graph().as_default() as graph,
        deterministic_if(config.devices.deterministic),
    ):
        tf.set_random_seed(config.seed)
        with tf.device(host):
            feed = build_feed(stage, placement)

        # Both passes share one scope, because XLA compiles nothing across two.
        with tf.xla.experimental.jit_scope() if config.devices.xla else nullcontext():
            first = forward(stage, feed, placement, 0)
            moving = {*by_name(tf.get_collection(STATISTICS)), *first.statistics}
            model = classify_variables(first.made, moving, stage.groups(), config.optimizer)
            placement = placement.for_model(model.parameters)
            towers, gradients = _all_towers(stage, feed, placement, first, model)
        replicas = _wire_towers(towers, placement)
        reached = reached_weights(model, gradients)
        average = build_average(model.groups, reached)

        with tf.device(host), tf.name_scope("update/"):
            next_state = _next_state(stage, feed, towers)
            rates, logged_rates = _learning_rates(stage, model, feed.step_value)
            scalars = _mean_scalars(towers, placement, config.train.accumulate)
        with tf.device(host), tf.name_scope("summaries/"):
            results = [first.statistics, first.output.outputs, next_state, *gradients]
            needed = [scalars, *(tensor for named in results for tensor in named.values())]
            image_summary = image_summary_when_due(
                config, feed.step_value, first.output.images, needed
            )
        with tf.device(host), tf.name_scope("update/"):
            update = build_update(
                placement,
                config.train.accumulate,
                towers=gradients,
                reached=reached,
                scalars=scalars,
                model=model,
                copies=[first.made, *replicas],
                # Only the first tower updates statistics, because several writers would race.
                statistics={n: v for n, v in first.statistics.items() if n not in model.frozen},
                average=average,
                rates=rates,
                step=feed.step,
                step_value=feed.step_value,
                after=[
                    *next_state.values(),
                    image_summary,
                    *([feed.sends.next] if feed.sends else []),
                ],
            )

        with tf.device(host), tf.name_scope("summaries/"):
            logged = dict(zip(first.scalars, tf.unstack(update.scalars), strict=True))
            for name in logged.keys() & logged_rates.keys():
                raise InputError(f"The engine reports '{name}' itself. Choose another name.")
            logged |= logged_rates | {"gradient_norm": update.gradient_norm}
            trained = [model.weights[name] for name in update.means]
            summaries = build_summaries(config, logged, image_summary, trained)

        replicas = [{**a, **b} for a, b in zip(replicas, update.replica_slots, strict=True)]
        copied = by_name(copy for copies in replicas for copy in copies.values())
        saved = {n: v for n, v in by_name(tf.global_variables()).items() if n not in copied}
        sums = by_name(tf.local_variables())
        with tf.device(host), tf.name_scope("save"):
            save = _save(saved)
        with tf.device(host), tf.name_scope("fill_replicas"):
            fill = fill_replicas(saved, replicas)
    return TrainGraph(
        graph=graph,
        placement=placement,
        feed=feed,
        towers=towers,
        model=model,
        average=average,
        next_state=next_state,
        update=update,
        summaries=summaries,
        variables=saved | sums,
        roles=_roles(saved, sums, model, average),
        replicas=replicas,
        fill_replicas=fill,
        save=save,
    )


def _all_towers(
    stage: Stage[Any, Any], feed: Feed, placement: Placement, first: Tower, model: ModelVariables
) -> tuple[list[Tower], list[Tensors]]:
    """Build the towers after `first` and all backward passes; return the towers and gradients.

    Both lists are in tower order. Among towers that run together, all forward passes come first.
    Each tower's gradients are keyed by weight name.
    """
    towers, gradients = {0: first}, dict[int, Tensors]()
    for turn in placement.turns():
        for index in turn:
            if index == 0:
                continue
            # The previous tower has gradients by now only if towers run one after another.
            after = list(gradients.get(index - 1, {}).values())
            towers[index] = forward(stage, feed, placement, index, after)
        for index in turn:
            gradients[index] = backward(towers[index], model.trainable, stage.config.seed)
    return [towers[i] for i in sorted(towers)], [gradients[i] for i in sorted(towers)]


def _wire_towers(towers: Sequence[Tower], placement: Placement) -> list[Variables]:
    """Connect the towers' batch statistics, and point each tower at nearby copies of variables.

    Returns the replicas of each tower after the first, or an empty list if variables are shared.
    """
    variables, options = towers[0].made, placement.options
    if exchanges := [tower.exchanges for tower in towers if tower.exchanges]:
        with tf.name_scope("over_towers"):
            connect(exchanges, placement.machines)
    if options.replicated:
        placed = list(enumerate(zip(placement.tower_devices, ops_of(towers), strict=True)))
        return [replicate(variables, index, device, ops) for index, (device, ops) in placed[1:]]
    if options.task_count > 1:
        with tf.name_scope("fetch_variables"):
            read_once_per_machine(variables, placement, ops_of(towers))
    return []


def _mean_scalars(towers: Sequence[Tower], placement: Placement, micro_batches: int) -> tf.Tensor:
    """Return the mean over towers of each of their `scalars`, stacked in order as one vector.

    Failure counts are instead summed and multiplied by `micro_batches`, so that the later mean over
    micro-batches gives their total.
    """
    names, failures, stacks = list(towers[0].scalars), towers[0].output.failures, []
    for tower, device in zip(towers, placement.tower_devices, strict=True):
        with tf.device(device):
            stacks.append(tf.stack([tower.scalars[name] for name in names]))
    with tf.device(placement.update_devices[0]):
        total = tree_sum(machine_sums(stacks, placement.machines))
        return tf.where_v2(
            [n in failures for n in names], total * micro_batches, total / len(towers)
        )


def _next_state(
    stage: Stage[Any, Any], feed: Feed, towers: Sequence[Tower]
) -> dict[str, tf.Tensor]:
    """Return `WRITE_KEY` and the towers' next state, joined into one micro-batch.

    The result is empty for a stage without state. Raises InputError if the towers return other
    fields than the stage declares.
    """
    fields = stage.state_fields()
    if set(towers[0].output.state) != set(fields):
        raise InputError(
            f"tower() returns the state {sorted(towers[0].output.state)}, "
            f"but state_fields() declares {sorted(fields)}."
        )
    if not fields:
        return {}
    joined = join_batch([tower.output.state for tower in towers], batch_axes(fields))
    return {WRITE_KEY: feed.keys[WRITE_KEY], **joined}


def _learning_rates(
    stage: Stage[Any, Any], model: ModelVariables, step: tf.Tensor
) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
    """Return each group's learning rate before its multiplier, and the rates to log, by name.

    `step` is the number of updates done so far. The rates are scalars, in the order of
    `model.groups`. The logged ones are the stage's rate and that of each group that has its own.
    Their keys are `learning_rate` and `learning_rate/<group name>`.
    """
    common = tf.cast(stage.learning_rate(step), tf.float32)
    rates, logged = [], {"learning_rate": common}
    for entry in model.groups:
        own = entry.own_rate(stage.config, step)
        rates.append(common if own is None else own)
        if own is not None:
            logged[f"learning_rate/{entry.group.name}"] = own
    return rates, logged


def _save(variables: Mapping[str, tf.Variable]) -> Save:
    """Build the op that writes `variables` to a checkpoint under the given names."""
    prefix = tf.placeholder(tf.string, [], "prefix")
    op = tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(variables),
        shape_and_slices=[""] * len(variables),
        tensors=[current_value(variable) for variable in variables.values()],
    )
    return Save(op, prefix)


def _roles(
    saved: Iterable[str], sums: Iterable[str], model: ModelVariables, average: WeightAverage | None
) -> dict[str, Role]:
    """Return each variable's role by name, given the `saved` names and the accumulators' (`sums`).

    A saved variable with no other role is an optimiser's slot.
    """
    names: dict[Role, Iterable[str]] = {
        "slot": saved,
        "weight": model.weights,
        "statistic": model.statistics,
        "average": average.shadows if average else (),
        "step": [tf.GraphKeys.GLOBAL_STEP],
        "accumulator": sums,
    }
    return {name: role for role, members in names.items() for name in members}
