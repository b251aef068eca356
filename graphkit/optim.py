"""Parameter groups, their optimisers, and the moving average of the weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.config import OptimizerOptions
from graphkit.errors import InputError, name_some
from graphkit.gradients import GradientPairs
from graphkit.patterns import matching
from graphkit.stage import Group
from graphkit.weights.record import AVERAGE_SUFFIX

FROZEN = Group("frozen", frozen=True)


@dataclass(frozen=True)
class ParameterGroup:
    """A stage's `Group` with the variables that fell to it."""

    group: Group
    variables: Sequence[tf.Variable]

    @property
    def parameters(self) -> int:
        return sum(variable.shape.num_elements() for variable in self.variables)


def assign_groups(
    weights: Mapping[str, tf.Variable], groups: Sequence[Group], freeze: Iterable[str] = ()
) -> list[ParameterGroup]:
    """Put each weight in exactly one group.

    Weights that are not trainable or are named in `freeze` go to `FROZEN`, whatever they match.
    """
    owners: dict[str, Group] = {}
    for group in groups:
        for name in matching(weights, group.patterns, f"Group '{group.name}'"):
            if name in owners:
                raise InputError(
                    f"{name} is in both group '{owners[name].name}' and group '{group.name}'. "
                    "Narrow their patterns."
                )
            owners[name] = group
    owners |= {name: FROZEN for name, variable in weights.items() if not variable.trainable}
    owners |= dict.fromkeys(freeze, FROZEN)
    rest = [group for group in groups if not group.patterns]
    left = [name for name in weights if name not in owners]
    if len(rest) > 1 or (left and not rest):
        raise InputError(
            f"Exactly one group without patterns must take the rest: {name_some(left)}."
        )
    owners |= dict.fromkeys(left, rest[0])
    filled = [
        ParameterGroup(group, [v for name, v in weights.items() if owners[name] is group])
        for group in (*groups, FROZEN)
    ]
    return [entry for entry in filled if entry.variables]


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


def apply_groups(
    pairs: GradientPairs,
    groups: Sequence[ParameterGroup],
    options: OptimizerOptions,
    rate: tf.Tensor,
) -> tf.Operation:
    """Apply each group's gradients with its own optimiser and rate."""
    gradients = {variable.name: gradient for gradient, variable in pairs}
    applied = []
    for entry in groups:
        if own := [(gradients[v.name], v) for v in entry.variables if v.name in gradients]:
            # An absolute scope, because Adam's counters are stored under it in checkpoints.
            with tf.name_scope(f"optimizer/{entry.group.name}/"):
                optimizer = make_optimizer(
                    entry.group.optimizer or options, rate * entry.group.rate_multiplier
                )
                applied.append(optimizer.apply_gradients(own))
    return tf.group(applied, name="apply_groups")


class WeightAverage:
    """A shadow of each variable, named as `tf.train.ExponentialMovingAverage` would name it."""

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        self.pairs: list[tuple[tf.Variable, tf.Variable]] = []
        resets = []
        for variable in variables:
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

    def update(self, decay: float, steps_done: tf.Tensor) -> tf.Operation:
        """Move the shadows towards the weights, faster while few steps have been done."""
        done = tf.cast(steps_done, tf.float32)
        share = 1 - tf.minimum(decay, (1 + done) / (10 + done))
        moves = []
        for shadow, variable in self.pairs:
            with tf.device(variable.device):
                gap = shadow.read_value() - variable.read_value()
                moves.append(shadow.assign_sub(gap * tf.cast(share, gap.dtype), read_value=False))
        return tf.group(moves, name="update_average")
