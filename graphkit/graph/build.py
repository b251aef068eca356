"""From a stage to its training graph. `build_graph` reads in the order in which a step runs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import WRITE_KEY
from graphkit.devices.placement import Placement
from graphkit.errors import InputError
from graphkit.graph.average import WeightAverage, build_average
from graphkit.graph.feed import Feed, batch_axes, build_feed, join_batch
from graphkit.graph.gradients import average_gradients
from graphkit.graph.groups import ModelVariables, classify_variables
from graphkit.graph.passes import Tower, backward, forward
from graphkit.graph.summaries import Summaries, build_summaries
from graphkit.graph.update import Update, build_update
from graphkit.stage.base import Stage
from graphkit.stage.settings import require_batch_fits
from graphkit.tower.output import Tensors
from graphkit.tower.sums import ordered_sum
from graphkit.tower.variables import STATISTICS, by_name
from graphkit.weights.record import Role


@dataclass(frozen=True)
class Save:
    """`op` writes every variable but the accumulators, at the `prefix` that is fed."""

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
    #: One micro-batch's mean over the towers, for each weight that the loss reaches. They are in
    #: the order of `update.squared_norms`.
    gradients: Tensors
    average: WeightAverage | None
    #: Fetched with every micro-batch: `WRITE_KEY` and the next state. Empty without state.
    next_state: Tensors
    update: Update
    summaries: Summaries
    #: Every variable by name, accumulators included, and the role of each.
    variables: Mapping[str, tf.Variable]
    roles: Mapping[str, Role]
    save: Save

    @property
    def unreached(self) -> list[str]:
        """The weights that should train, but on which the loss does not depend."""
        return [name for name in self.model.trainable if name not in self.gradients]

    def with_role(self, *roles: Role) -> dict[str, tf.Variable]:
        return {name: v for name, v in self.variables.items() if self.roles[name] in roles}


def build_graph(stage: Stage[Any, Any], placement: Placement | None = None) -> TrainGraph:
    """Build what `train` runs, in a graph of its own. Needs neither data nor the devices."""
    config = stage.config
    placement = placement or Placement(config.devices)
    host = placement.host_device
    require_batch_fits(stage)
    with tf.Graph().as_default() as graph:
        tf.set_random_seed(config.seed)
        with tf.device(host):
            feed = build_feed(stage)

        # One scope for both passes, because XLA compiles nothing across two.
        with tf.xla.experimental.jit_scope() if config.devices.xla else nullcontext():
            first = forward(stage, feed, placement, 0)
            moving = {*by_name(tf.get_collection(STATISTICS)), *first.statistics}
            model = classify_variables(first.made, moving, stage.groups(), config.optimizer)
            placement = placement.for_model(model.parameters)
            towers, tower_gradients = _all_towers(stage, feed, placement, first, model)
        gradients = _mean_gradients(tower_gradients, model, placement)
        average = build_average(model.groups, gradients)

        with tf.device(host), tf.name_scope("update"):
            next_state = _next_state(stage, feed, towers)
            rates, logged_rates = _learning_rates(stage, model, feed.step_value)
            scalars = [tf.stack([t.scalars[name] for name in first.scalars]) for t in towers]
            update = build_update(
                config,
                gradients=gradients,
                scalars=ordered_sum(scalars) / len(towers),
                model=model,
                # The first tower alone: several writing to one variable would race.
                statistics=[u for name, u in first.statistics.items() if name not in model.frozen],
                average=average,
                rates=rates,
                step=feed.step,
                step_value=feed.step_value,
                after=[*next_state.values(), *first.output.images.values()],
            )

        with tf.device(host), tf.name_scope("summaries"):
            logged = dict(zip(first.scalars, tf.unstack(update.scalars), strict=True))
            logged |= logged_rates | {"gradient_norm": update.gradient_norm}
            trained = [model.weights[name] for name in gradients]
            summaries = build_summaries(
                config, feed.step_value, logged, first.output.images, trained
            )

        saved, sums = by_name(tf.global_variables()), by_name(tf.local_variables())
        with tf.device(host), tf.name_scope("save"):
            save = _save(saved)
    return TrainGraph(
        graph=graph,
        placement=placement,
        feed=feed,
        towers=towers,
        model=model,
        gradients=gradients,
        average=average,
        next_state=next_state,
        update=update,
        summaries=summaries,
        variables=saved | sums,
        roles=_roles(saved, sums, model, average),
        save=save,
    )


def _all_towers(
    stage: Stage[Any, Any], feed: Feed, placement: Placement, first: Tower, model: ModelVariables
) -> tuple[list[Tower], list[Tensors]]:
    """Each tower and its gradients. Of towers that run together, all forward passes come first."""
    towers, gradients = {0: first}, dict[int, Tensors]()
    for turn in placement.turns():
        for index in filter(None, turn):
            # Only where towers take turns does the one before have its gradients by now.
            after = list(gradients.get(index - 1, {}).values())
            towers[index] = forward(stage, feed, placement, index, after)
        for index in turn:
            gradients[index] = backward(towers[index], model.trainable, stage.config.seed)
    return [towers[i] for i in sorted(towers)], [gradients[i] for i in sorted(towers)]


def _mean_gradients(
    towers: Sequence[Tensors], model: ModelVariables, placement: Placement
) -> dict[str, tf.Tensor]:
    """Of each weight that any tower's loss reaches."""
    reached = {n: v for n, v in model.trainable.items() if any(n in tower for tower in towers)}
    if not reached:
        raise InputError(
            "No variable gets a gradient: all are frozen, or the loss depends on none."
        )
    pairs = [[(tower.get(name), v) for name, v in reached.items()] for tower in towers]
    if placement.options.task_count > 1:
        # Within each machine first, so that one gradient per machine crosses the network.
        count, devices = placement.towers_per_task, placement.tower_devices
        starts = range(0, len(pairs), count)
        pairs = [average_gradients(pairs[s : s + count], devices[s]) for s in starts]
    return {name: mean for name, (mean, _) in zip(reached, average_gradients(pairs), strict=True)}


def _next_state(
    stage: Stage[Any, Any], feed: Feed, towers: Sequence[Tower]
) -> dict[str, tf.Tensor]:
    fields = stage.state_fields()
    if set(towers[0].output.state) != set(fields):
        raise InputError(
            f"tower() returns the state {sorted(towers[0].output.state)}, "
            f"but state_fields() declares {sorted(fields)}."
        )
    if not fields:
        return {}
    joined = join_batch([tower.output.state for tower in towers], batch_axes(fields))
    return {WRITE_KEY: feed.input.batch[WRITE_KEY], **joined}


def _learning_rates(
    stage: Stage[Any, Any], model: ModelVariables, step: tf.Tensor
) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
    """Each group's rate before its multiplier; and the distinct ones, by their names in the log."""
    common = tf.cast(stage.learning_rate(step), tf.float32)
    rates, logged = [], {"learning_rate": common}
    for entry in model.groups:
        own = entry.own_rate(stage.config, step)
        rates.append(common if own is None else own)
        if own is not None:
            logged[f"learning_rate/{entry.group.name}"] = own
    return rates, logged


def _save(variables: Mapping[str, tf.Variable]) -> Save:
    prefix = tf.placeholder(tf.string, [], "prefix")
    op = tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(variables),
        shape_and_slices=[""] * len(variables),
        # The read op that each variable comes with, which spares building thousands more.
        tensors=[prefix.graph.as_graph_element(variable) for variable in variables.values()],
    )
    return Save(op, prefix)


def _roles(
    saved: Iterable[str], sums: Iterable[str], model: ModelVariables, average: WeightAverage | None
) -> dict[str, Role]:
    """Whatever else is `saved` belongs to an optimiser."""
    names: dict[Role, Iterable[str]] = {
        "slot": saved,
        "weight": model.weights,
        "statistic": model.statistics,
        "average": average.shadows if average else (),
        "step": [tf.GraphKeys.GLOBAL_STEP],
        "accumulator": sums,
    }
    return {name: role for role, members in names.items() for name in members}
