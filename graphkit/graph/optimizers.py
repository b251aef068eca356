"""Parameter groups, their optimisers, and the moving average of the weights."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.config import Config, OptimizerOptions
from graphkit.errors import InputError, name_some
from graphkit.graph.gradients import Gradient, GradientPairs, clip_gradients
from graphkit.patterns import matching
from graphkit.schedules import learning_rate
from graphkit.stage.base import Group
from graphkit.weights.record import AVERAGE_SUFFIX

FROZEN = Group("frozen", frozen=True)
#: What a group's optimiser takes from the run's, unless it sets another value.
_INHERITED = ("learning_rate", "schedule", "clip_norm", "clip_value", "average_decay")


@dataclass(frozen=True)
class ParameterGroup:
    """A stage's `Group` with the variables that fell to it, and the settings in force for them."""

    group: Group
    variables: Sequence[tf.Variable]
    options: OptimizerOptions
    own: Collection[str]  # those of `_INHERITED` that are not the run's

    @property
    def parameters(self) -> int:
        return sum(variable.shape.num_elements() for variable in self.variables)

    def own_rate(self, config: Config, step: tf.Tensor) -> tf.Tensor | None:
        """The rate before the group's multiplier, or None if it is the stage's."""
        if "schedule" in self.own:
            period = self.options.schedule.period(config.train.steps)
            return learning_rate(self.options, step, period)
        if "learning_rate" in self.own:
            return learning_rate(self.options, step, config.schedule_period)
        return None


def assign_groups(
    weights: Mapping[str, tf.Variable],
    statistics: Collection[str],
    groups: Sequence[Group],
    options: OptimizerOptions,
) -> tuple[list[ParameterGroup], set[str]]:
    """Put each weight in exactly one group. Also returns all frozen variables' names.

    Weights that are not trainable or that a `freeze` names go to `FROZEN`, whatever they match.
    """
    names = [*weights, *statistics]
    frozen = set(matching(names, options.freeze, "optimizer.freeze"))
    owners: dict[str, Group] = {}
    for group in groups:
        for name in matching(names, group.patterns, f"Group '{group.name}'"):
            if name in owners and name in weights:
                raise InputError(
                    f"{name} is in both group '{owners[name].name}' and group '{group.name}'. "
                    "Narrow their patterns."
                )
            owners[name] = group
        if group.optimizer:
            frozen.update(matching(names, group.optimizer.freeze, f"Group '{group.name}': freeze"))
    rest = [group for group in groups if not group.patterns]
    if len(rest) > 1:
        raise InputError(
            f"The groups {name_some(group.name for group in rest)} all lack patterns, but only one "
            "can take the rest. Give the others patterns."
        )
    owners |= {n: FROZEN for n, v in weights.items() if n in frozen or not v.trainable}
    for name in weights:
        if name not in owners and not rest:
            left = name_some(name for name in weights if name not in owners)
            raise InputError(f"No group takes {left}. Add a group without patterns for the rest.")
        owners.setdefault(name, *rest[:1])
    if rest:
        # A statistic that no pattern names keeps moving if weights in its own scope train.
        training = {name.rpartition("/")[0] for name in weights if not owners[name].frozen}
        idle = [name for name in statistics if name.rpartition("/")[0] not in training]
        owners = dict.fromkeys(idle, rest[0]) | owners
    frozen.update(name for name, group in owners.items() if group.frozen)
    filled = [
        _settle(group, [v for name, v in weights.items() if owners[name] is group], options)
        for group in (*groups, FROZEN)
    ]
    return [entry for entry in filled if entry.variables], frozen


def _settle(group: Group, variables: list[tf.Variable], run: OptimizerOptions) -> ParameterGroup:
    given = group.optimizer or run
    own = [
        k
        for k in _INHERITED
        if k in given.model_fields_set and getattr(given, k) != getattr(run, k)
    ]
    inherited = {key: getattr(run, key) for key in _INHERITED if key not in own}
    return ParameterGroup(group, variables, given.model_copy(update=inherited), own)


def make_optimizer(options: OptimizerOptions, rate: tf.Tensor) -> tf.train.Optimizer:
    def setting(value: float | None, default: float) -> float:
        return default if value is None else value

    match options.name:
        case "sgd":
            return tf.train.GradientDescentOptimizer(rate)
        case "momentum":
            return tf.train.MomentumOptimizer(rate, setting(options.momentum, 0.9))
        case "rmsprop":
            decay, momentum = setting(options.decay, 0.9), setting(options.momentum, 0.0)
            return tf.train.RMSPropOptimizer(rate, decay, momentum, options.epsilon or 1e-10)
        case "adam":
            return tf.train.AdamOptimizer(
                rate, options.beta1, options.beta2, options.epsilon or 1e-8
            )
        case "adadelta":
            decay = setting(options.decay, 0.95)
            return tf.train.AdadeltaOptimizer(rate, decay, options.epsilon or 1e-6)
        case "adagrad":
            return tf.train.AdagradOptimizer(rate, options.initial_accumulator)
        case "ftrl":
            return tf.train.FtrlOptimizer(
                rate, options.rate_power, options.initial_accumulator, options.l1, options.l2
            )


def clip_groups(
    pairs: GradientPairs, squared_norms: tf.Tensor, groups: Sequence[ParameterGroup]
) -> list[tuple[Gradient, tf.Variable]]:
    """Clip by each group's limits. Groups with the run's `clip_norm` share one norm."""
    place = {variable.name: index for index, (_, variable) in enumerate(pairs)}

    def places(*entries: ParameterGroup) -> list[int]:
        return [place[v.name] for entry in entries for v in entry.variables if v.name in place]

    shared = places(*(entry for entry in groups if "clip_norm" not in entry.own))
    clipped = []
    for entry in groups:
        if members := places(entry):
            pool = members if "clip_norm" in entry.own else shared
            squares = squared_norms if len(pool) == len(pairs) else tf.gather(squared_norms, pool)
            limits = entry.options.clip_norm, entry.options.clip_value
            norm = tf.sqrt(tf.reduce_sum(squares))
            clipped += clip_gradients([pairs[index] for index in members], norm, *limits)
    return clipped


def apply_groups(
    pairs: GradientPairs, groups: Sequence[ParameterGroup], rates: Sequence[tf.Tensor]
) -> tf.Operation:
    """Apply each group's gradients with its own optimiser, at its rate times its multiplier."""
    gradients = {variable.name: gradient for gradient, variable in pairs}
    applied = []
    for entry, rate in zip(groups, rates, strict=True):
        if own := [(gradients[v.name], v) for v in entry.variables if v.name in gradients]:
            # An absolute scope, because Adam's counters are stored under it in checkpoints.
            with tf.name_scope(f"optimizer/{entry.group.name}/"):
                optimizer = make_optimizer(entry.options, rate * entry.group.rate_multiplier)
                applied.append(optimizer.apply_gradients(own))
    return tf.group(applied, name="apply_groups")


class WeightAverage:
    """A shadow of each variable, named as `tf.train.ExponentialMovingAverage` would name it."""

    def __init__(self, decays: Sequence[tuple[tf.Variable, float]]) -> None:
        self._decays = [decay for _, decay in decays]
        self.pairs: list[tuple[tf.Variable, tf.Variable]] = []
        resets = []
        for variable, _ in decays:
            with tf.device(variable.device):
                shadow = tf.get_variable(
                    variable.op.name + AVERAGE_SUFFIX,
                    variable.shape,
                    variable.dtype,
                    tf.zeros_initializer(),
                    trainable=False,
                )
                resets.append(shadow.assign(variable, read_value=False))
            self.pairs.append((shadow, variable))
        #: Sets the shadows to the weights; run it once those have their starting values.
        self.reset = tf.group(resets, name="reset_average")

    def update(self, steps_done: tf.Tensor) -> tf.Operation:
        """Move the shadows towards the weights, faster while few steps have been done."""
        done = tf.cast(steps_done, tf.float32)
        shares = {d: 1 - tf.minimum(d, (1 + done) / (10 + done)) for d in sorted(set(self._decays))}
        moves = []
        for (shadow, variable), decay in zip(self.pairs, self._decays, strict=True):
            with tf.device(variable.device):
                gap = shadow.read_value() - variable.read_value()
                move = gap * tf.cast(shares[decay], gap.dtype)
                moves.append(shadow.assign_sub(move, read_value=False))
        return tf.group(moves, name="update_average")
