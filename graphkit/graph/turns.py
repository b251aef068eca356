"""One turn of a step: its towers, its update and what it logs. Most stages have just one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import WRITE_KEY
from graphkit.devices.all_reduce import machine_sums
from graphkit.devices.placement import Placement
from graphkit.errors import InputError
from graphkit.graph.average import WeightAverage
from graphkit.graph.feed import Feed, batch_axes, join_batch
from graphkit.graph.gradients import Gradients
from graphkit.graph.groups import ModelVariables
from graphkit.graph.passes import Tower, backward, forward
from graphkit.graph.replicas import Variables
from graphkit.graph.summaries import image_summary_when_due
from graphkit.graph.update import Update, build_update
from graphkit.stage.base import Stage
from graphkit.stage.turns import Round, Turn, rule_of, weight_of
from graphkit.tower.output import SHOWN_LOSS, Tensors
from graphkit.tower.sums import tree_sum


@dataclass(frozen=True)
class Passes:
    """One turn's towers, with the gradients of each and the keys that any of them has."""

    turn: Turn
    towers: Sequence[Tower]
    gradients: Sequence[Gradients]
    reached: Sequence[str]


@dataclass(frozen=True)
class TurnGraph:
    """The ops of one turn."""

    turn: Turn
    towers: Sequence[Tower]
    update: Update
    #: The names of the scalars that the turn reports, and their [len(names)] float32 values.
    names: Sequence[str]
    values: tf.Tensor
    #: A serialised image summary, which is empty in steps when none is due.
    images: tf.Tensor
    #: `WRITE_KEY` and the next state. Empty without state, and in every turn but the first.
    next_state: Tensors
    advance: tf.Operation  # `Feed.advance`

    @property
    def train_fetches(self) -> list[Any]:
        """The fetches of the `Session.run` that applies the turn's update.

        They are a list, the image summary and `next_state`. The list has the update op, whether it
        was applied, the gradients' squared norms, and `values`.
        """
        update = self.update
        applying = [update.train, update.applied, update.squared_norms, self.values]
        return [applying, self.images, self.next_state]

    @property
    def accumulate_fetches(self) -> list[Any]:
        """The fetches of each earlier `Session.run` of an update, which only accumulates.

        They are [a list of ops, `next_state`], so only the last gives values.
        """
        return [[self.update.accumulate, self.advance], self.next_state]


def build_passes(
    stage: Stage[Any, Any],
    feed: Feed,
    placement: Placement,
    plan: Round,
    number: int,
    first: Tower,
    model: ModelVariables,
) -> Passes:
    """Build the towers after `first`, and all backward passes, for `plan.turns[number]`.

    Among towers that run together, all forward passes come first. Raise InputError if no weight
    gets a gradient.
    """
    turn = plan.turns[number]
    weights = model.moved_in(turn)
    towers, gradients = {0: first}, dict[int, Gradients]()
    for wave in placement.waves():
        for index in wave:
            if index == 0:
                continue
            # The previous tower has gradients by now only if towers run one after another.
            after = [getattr(g, "values", g) for g in gradients.get(index - 1, {}).values()]
            towers[index] = forward(stage, feed, placement, plan, number, index, after)
        for index in wave:
            gradients[index] = backward(towers[index], weights, stage.config.seed, rule_of(turn))
    place = {name: index for index, name in enumerate(weights)}
    keys = {key for own in gradients.values() for key in own}
    reached = sorted(keys, key=lambda key: (place[weight_of(key)], key))
    if not reached:
        remedy = " Leave that turn out of optimizer.turns." if len(plan.turns) > 1 else ""
        where = f" in the turn {turn.name}" if remedy else ""
        raise InputError(
            f"No variable gets a gradient{where}: all are frozen, or the loss depends on none."
            + remedy
        )
    order = sorted(towers)
    return Passes(turn, [towers[i] for i in order], [gradients[i] for i in order], reached)


def build_turn(
    stage: Stage[Any, Any],
    feed: Feed,
    placement: Placement,
    passes: Passes,
    model: ModelVariables,
    copies: Sequence[Variables],
    average: WeightAverage | None,
    earlier: Sequence[TurnGraph],
) -> TurnGraph:
    """Build the update and the summaries of the turn whose towers and gradients are `passes`.

    `copies` has the variables on each of the placement's `update_devices`, by the first's names.
    `earlier` are the turns built so far. An image that one of those shows is not shown again.
    """
    config, host, first = stage.config, placement.host_device, passes.towers[0]
    rule = rule_of(passes.turn)
    with tf.device(host), tf.name_scope("update/"):
        next_state = {} if earlier else _next_state(stage, feed, passes.towers)
        rates, logged_rates = _learning_rates(stage, model, feed.step_value)
        if rule:
            logged_rates = {
                "learning_rate": rule.learning_rate(copies[0], feed.step_value, rates[0])
            }
        measured = rule.measured if rule else ()
        scalars = _mean_scalars(passes.towers, measured, placement, config.train.accumulate)
    with tf.device(host), tf.name_scope("summaries/"):
        results = [first.statistics, first.output.outputs, next_state, *passes.gradients]
        tensors = tf.nest.flatten([list(named.values()) for named in results], True)
        shown = {name for turn in earlier for name in turn.towers[0].output.images}
        images = {name: image for name, image in first.output.images.items() if name not in shown}
        needed = [scalars, *(tensor for tensor in tensors if tensor is not None)]
        image_summary = image_summary_when_due(config, feed.step_value, images, needed)
    with tf.device(host), tf.name_scope("update/"):
        update = build_update(
            placement,
            config.train.accumulate,
            towers=passes.gradients,
            reached=passes.reached,
            scalars=scalars,
            model=model,
            copies=copies,
            # Only the first tower updates statistics, because several writers would race.
            statistics={n: v for n, v in first.statistics.items() if n not in model.frozen},
            average=average,
            rates=rates,
            rule=rule,
            feed=feed,
            after=[*next_state.values(), *logged_rates.values(), image_summary, feed.advance],
        )
    with tf.device(host), tf.name_scope("summaries/"):
        logged = dict(zip(first.scalars, tf.unstack(update.scalars), strict=False))
        for name in logged.keys() & logged_rates.keys():
            raise InputError(f"The engine reports '{name}' itself. Choose another name.")
        logged |= logged_rates | {"gradient_norm": update.gradient_norm}
        values = tf.stack(list(logged.values()))
    return TurnGraph(
        passes.turn,
        passes.towers,
        update,
        list(logged),
        values,
        image_summary,
        next_state,
        feed.advance,
    )


def step_scalars(
    turns: Sequence[TurnGraph], results: Sequence[Sequence[Mapping[str, float]]]
) -> dict[str, float]:
    """Return the scalars to log for a step, given each turn's list of results, one for each move.

    A turn's repeats are averaged, and counts of failures are summed over all moves. Where several
    turns report a name, the first counts. Each turn's loss, gradient norm and own learning rate
    also stand under a name of their own, such as `loss/critic`.
    """
    if len(results) == len(results[0]) == 1 and SHOWN_LOSS not in results[0][0]:
        return dict(results[0][0])
    logged: dict[str, float] = {}
    for built, moves in zip(turns, results, strict=True):
        means = {name: fmean(move[name] for move in moves) for name in moves[0]}
        for name in built.towers[0].output.failures:
            logged[name] = logged.get(name, 0) + means[name] * len(moves)
        own = ["loss"]
        if len(turns) > 1:
            own += ["gradient_norm", *(["learning_rate"] if rule_of(built.turn) else [])]
        means |= {f"{name}/{built.turn.name}": means[name] for name in own}
        logged |= {name: value for name, value in means.items() if name not in logged}
    logged["loss"] = logged.pop(SHOWN_LOSS, logged["loss"])
    return logged


def _mean_scalars(
    towers: Sequence[Tower], measured: Sequence[str], placement: Placement, micro_batches: int
) -> tf.Tensor:
    """Return a vector of the means over towers: their `scalars`, then their `measured` outputs.

    Failure counts are instead summed and multiplied by `micro_batches`, so that the later mean over
    micro-batches gives their total.
    """
    names, failures, stacks = list(towers[0].scalars), towers[0].output.failures, []
    for tower, device in zip(towers, placement.tower_devices, strict=True):
        with tf.device(device):
            extra = [tf.cast(tower.output.outputs[name], tf.float32) for name in measured]
            stacks.append(tf.stack([*(tower.scalars[name] for name in names), *extra]))
    with tf.device(placement.update_devices[0]):
        total = tree_sum(machine_sums(stacks, placement.machines))
        is_summed = [name in failures for name in names] + [False for _ in measured]
        return tf.where_v2(is_summed, total * micro_batches, total / len(towers))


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
