"""Clipping and applying gradients, group by group."""

from collections.abc import Sequence

import tensorflow.compat.v1 as tf

from graphkit.config import OptimizerOptions
from graphkit.graph.gradients import clip_gradients
from graphkit.graph.groups import ParameterGroup
from graphkit.tower.output import Tensors


def make_optimizer(options: OptimizerOptions, rate: tf.Tensor) -> tf.train.Optimizer:
    """Return the TensorFlow 1 optimiser that `options` describes, with the learning rate `rate`."""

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


def group_norms(
    names: Sequence[str], squared_norms: tf.Tensor, groups: Sequence[ParameterGroup]
) -> list[tf.Tensor]:
    """Return, for each group, the global gradient norm by which it is clipped.

    `squared_norms` has one entry for each weight in `names`. Groups that inherit the run's
    `clip_norm` share one norm over all their weights.
    """
    place = {name: index for index, name in enumerate(names)}

    def norm_of(*entries: ParameterGroup) -> tf.Tensor:
        pool = [place[name] for entry in entries for name in entry.variables if name in place]
        if len(pool) == len(place):
            return tf.sqrt(tf.reduce_sum(squared_norms))
        return tf.sqrt(tf.reduce_sum(tf.gather(squared_norms, tf.constant(pool, tf.int32))))

    shared = norm_of(*(entry for entry in groups if "clip_norm" not in entry.own))
    return [norm_of(entry) if "clip_norm" in entry.own else shared for entry in groups]


def clip_groups(
    gradients: Tensors, norms: Sequence[tf.Tensor], groups: Sequence[ParameterGroup]
) -> dict[str, tf.Tensor]:
    """Return `gradients`, which are keyed by weight name, clipped by their groups' limits.

    `norms` has one scalar for each of `groups`: the global norm that is compared with its
    `clip_norm`, as `group_norms` computes it.
    """
    clipped: dict[str, tf.Tensor] = {}
    for entry, norm in zip(groups, norms, strict=True):
        if pairs := entry.pairs(gradients):
            limits = entry.options.clip_norm, entry.options.clip_value
            clipped |= zip(pairs, clip_gradients(list(pairs.values()), norm, *limits), strict=True)
    return clipped


def apply_groups(
    gradients: Tensors, groups: Sequence[ParameterGroup], rates: Sequence[tf.Tensor], prefix: str
) -> tf.Operation:
    """Return an op that applies each group's gradients with that group's own optimiser.

    A group's learning rate is its entry in `rates` times its multiplier. `prefix` is the variables'
    `replica_prefix`, which is empty for the first copy. `gradients` is keyed by the same weight
    names as the groups' variables, and a weight without an entry is left alone.
    """
    applied = []
    for entry, rate in zip(groups, rates, strict=True):
        if pairs := entry.pairs(gradients):
            # An absolute scope, because Adam's counters are stored under it in checkpoints.
            with tf.name_scope(f"{prefix}optimizer/{entry.group.name}/"):
                optimizer = make_optimizer(entry.options, rate * entry.group.rate_multiplier)
                applied.append(optimizer.apply_gradients(pairs.values()))
    return tf.group(applied, name="apply_groups")
