"""Building a stage's training graph. `build_graph` follows the order in which a step runs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.devices.placement import Placement
from graphkit.errors import InputError, name_some
from graphkit.graph.average import WeightAverage, build_average
from graphkit.graph.feed import Feed, build_feed
from graphkit.graph.groups import ModelVariables, classify_variables
from graphkit.graph.passes import Tower, forward, ops_of
from graphkit.graph.replicas import (
    Variables,
    current_value,
    fill_replicas,
    read_once_per_machine,
    replicate,
)
from graphkit.graph.summaries import histogram_summaries
from graphkit.graph.synchronising import connect
from graphkit.graph.turns import TurnGraph, build_passes, build_turn, step_scalars
from graphkit.graph.update import Update
from graphkit.runtime import collector_paused
from graphkit.stage.base import Stage, round_of
from graphkit.stage.settings import require_batch_fits
from graphkit.stage.turns import Round, weight_of
from graphkit.tf_private.building import quick_graph
from graphkit.tf_private.variables import quick_variables
from graphkit.tower.determinism import deterministic_if
from graphkit.tower.output import Tensors
from graphkit.tower.variables import SLOTS, STATISTICS, UNUSED_AVERAGES, by_name
from graphkit.weights.record import AVERAGE_SUFFIX, Role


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
    #: What a step consists of, and the ops of each of `plan.turns`.
    plan: Round
    turns: Sequence[TurnGraph]
    model: ModelVariables
    average: WeightAverage | None
    #: A serialised summary of the trained weights, or None if that is switched off.
    histograms: tf.Tensor | None
    #: Every variable by name, accumulators included and replicas not, and the role of each.
    variables: Mapping[str, tf.Variable]
    roles: Mapping[str, Role]
    #: The variable copies of each tower after the first, by stored name, and the op that sets them.
    replicas: Sequence[Variables]
    fill_replicas: tf.Operation
    save: Save

    @property
    def towers(self) -> Sequence[Tower]:
        """The towers of the first turn."""
        return self.turns[0].towers

    @property
    def update(self) -> Update:
        """The update of the first turn."""
        return self.turns[0].update

    @property
    def gradients(self) -> Tensors:
        """The mean gradients by weight name, unclipped, from the first turn that moves each.

        A weight on which no loss depends has no entry.
        """
        found: dict[str, tf.Tensor] = {}
        for turn in self.turns:
            for key, gradient in turn.update.means.items():
                found.setdefault(weight_of(key), gradient)
        return found

    @property
    def scalar_names(self) -> list[str]:
        """The names of the scalars that a step logs."""
        return list(step_scalars(self.turns, [[dict.fromkeys(t.names, 0.0)] for t in self.turns]))

    @property
    def first_towers(self) -> list[Tower]:
        """The first tower of each turn."""
        return [turn.towers[0] for turn in self.turns]

    @property
    def warnings(self) -> list[str]:
        """The towers' warnings about layers or random ops that have the same name."""
        return list(dict.fromkeys(text for tower in self.first_towers for text in tower.warnings))

    @property
    def stray_updates(self) -> list[tf.Operation]:
        """The ops that the towers added to `UPDATE_OPS`, which no step runs."""
        return [op for tower in self.first_towers for op in tower.stray_updates]

    @property
    def unreached(self) -> list[str]:
        """The names of the weights that should train, but on which the loss does not depend."""
        reached = self.gradients
        return [name for name in self.model.trainable if name not in reached]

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
    plan = round_of(stage)
    with (
        collector_paused(),
        quick_graph() as graph,
        quick_variables(),
        deterministic_if(config.devices.deterministic),
    ):
        tf.set_random_seed(config.seed)
        with tf.device(host):
            feed = build_feed(stage, placement)

        # Both passes share one scope, because XLA compiles nothing across two.
        with tf.xla.experimental.jit_scope() if config.devices.xla else nullcontext():
            firsts = [forward(stage, feed, placement, plan, n, 0) for n in range(len(plan.turns))]
            made = {name: variable for first in firsts for name, variable in first.made.items()}
            model = _classify(stage, plan, made, firsts)
            placement = placement.for_model(model.parameters)
            passes = [
                build_passes(stage, feed, placement, plan, number, first, model)
                for number, first in enumerate(firsts)
            ]
        replicas = _wire_towers([each.towers for each in passes], made, placement)
        reached = dict.fromkeys(weight_of(key) for each in passes for key in each.reached)
        average = build_average(model.groups, reached)

        turns: list[TurnGraph] = []
        for each in passes:
            turn = build_turn(
                stage, feed, placement, each, model, [made, *replicas], average, turns
            )
            turns.append(turn)
        histograms = None
        if config.summaries.histograms_every:
            with tf.device(host), tf.name_scope("summaries/"):
                histograms = histogram_summaries(model.weights[name] for name in reached)

        for turn in turns:
            slots = turn.update.replica_slots
            replicas = [{**a, **b} for a, b in zip(replicas, slots, strict=True)]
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
        plan=plan,
        turns=turns,
        model=model,
        average=average,
        histograms=histograms,
        variables=saved | sums,
        roles=_roles(saved, sums, model, graph.get_collection(UNUSED_AVERAGES)),
        replicas=replicas,
        fill_replicas=fill,
        save=save,
    )


def _classify(
    stage: Stage[Any, Any], plan: Round, made: Variables, firsts: Sequence[Tower]
) -> ModelVariables:
    """Sort the variables that the turns' first towers `made` into statistics and groups."""
    groups = stage.groups()
    names = [group.name for group in groups]
    for turn in plan.turns:
        if unknown := [name for name in turn.groups if name not in names]:
            raise InputError(
                f"The turn {turn.name} names the group {name_some(unknown)}, but the stage has "
                f"{name_some(names)}. Give `groups` as a list of those names."
            )
    slots = by_name(tf.get_collection(SLOTS))
    moving = {*by_name(tf.get_collection(STATISTICS)), *(n for t in firsts for n in t.statistics)}
    own = {name: variable for name, variable in made.items() if name not in slots}
    return classify_variables(own, moving, groups, stage.config.optimizer)


def _wire_towers(
    towers: Sequence[Sequence[Tower]], variables: Variables, placement: Placement
) -> list[Variables]:
    """Connect the towers' batch statistics, and point each tower at nearby copies of `variables`.

    `towers` holds each turn's towers. Returns the replicas of each tower after the first, or an
    empty list if variables are shared.
    """
    options = placement.options
    if placement.synchronised:
        with tf.name_scope("over_towers"):
            connect(
                [[t.exchanges for t in own if t.exchanges] for own in towers], placement.machines
            )
    if options.replicated:
        placed = list(enumerate(zip(placement.tower_devices, ops_of(towers), strict=True)))
        return [replicate(variables, index, device, ops) for index, (device, ops) in placed[1:]]
    if options.task_count > 1:
        with tf.name_scope("fetch_variables"):
            read_once_per_machine(variables, placement, ops_of(towers))
    return []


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
    saved: Collection[str], sums: Iterable[str], model: ModelVariables, unused: Iterable[str]
) -> dict[str, Role]:
    """Return each variable's role by name, given the `saved` names and the accumulators' (`sums`).

    A saved variable with no other role is an optimiser's slot, and so is an average in `unused`.
    """
    own = [*model.weights, *model.statistics]
    names: dict[Role, Iterable[str]] = {
        "slot": saved,
        "average": {name + AVERAGE_SUFFIX for name in own}.intersection(saved) - {*unused},
        "weight": model.weights,
        "statistic": model.statistics,
        "step": [tf.GraphKeys.GLOBAL_STEP],
        "accumulator": sums,
    }
    return {name: role for role, members in names.items() for name in members}
