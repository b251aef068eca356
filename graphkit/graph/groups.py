"""Sorting a model's variables: weights from statistics, and each weight into one group."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import tensorflow.compat.v1 as tf

from graphkit.config import Config, OptimizerOptions
from graphkit.errors import InputError, name_some
from graphkit.patterns import matching
from graphkit.schedules import learning_rate
from graphkit.stage.base import Group
from graphkit.stage.turns import Turn, rule_of
from graphkit.tower.output import Tensors

FROZEN = Group("frozen", frozen=True)
#: The options that a group's optimiser takes from the run's, unless it sets another value.
_INHERITED = ("learning_rate", "schedule", "clip_norm", "clip_value", "average_decay")


@dataclass(frozen=True)
class ParameterGroup:
    """A stage's `Group` with the variables assigned to it, and their optimiser options."""

    group: Group
    variables: Mapping[str, tf.Variable]
    options: OptimizerOptions
    own: Collection[str]  # the `_INHERITED` options that the group overrides

    @property
    def parameters(self) -> int:
        """The number of elements in the group's variables."""
        return sum(variable.shape.num_elements() for variable in self.variables.values())

    def on(self, copy: Mapping[str, tf.Variable]) -> Self:
        """Return this group with its variables replaced by those of the same names in `copy`."""
        return replace(self, variables={name: copy[name] for name in self.variables})

    def pairs(self, gradients: Tensors) -> dict[str, tuple[tf.Tensor, tf.Variable]]:
        """Return (gradient, variable) by name, for the group's variables in `gradients`."""
        return {n: (gradients[n], v) for n, v in self.variables.items() if n in gradients}

    def own_rate(self, config: Config, step: tf.Tensor) -> tf.Tensor | None:
        """Return the group's learning rate before its multiplier, or None to use the stage's.

        `step` is the number of updates done so far, and the rate is a float32 scalar.
        """
        if "schedule" in self.own:
            period = self.options.schedule.period(config.train.steps)
            return learning_rate(self.options, step, period)
        if "learning_rate" in self.own:
            return learning_rate(self.options, step, config.schedule_period)
        return None


@dataclass(frozen=True)
class ModelVariables:
    """A model's variables: weights, which gradients train, and the names of moving statistics."""

    weights: Mapping[str, tf.Variable]
    statistics: Collection[str]
    groups: Sequence[ParameterGroup]
    #: The weights and statistics that no step may change.
    frozen: Collection[str]

    @property
    def trainable(self) -> dict[str, tf.Variable]:
        """The weights that are not frozen, by name and in the order of the groups."""
        live = [entry for entry in self.groups if not entry.group.frozen]
        return {name: variable for entry in live for name, variable in entry.variables.items()}

    def moved_in(self, turn: Turn) -> dict[str, tf.Variable]:
        """Return the weights that `turn` may move, by name and in the order of the groups."""
        if (rule := rule_of(turn)) and rule.passes:
            names = {name for backward in rule.passes for name in backward.weights}
        else:
            chosen = [e for e in self.groups if not turn.groups or e.group.name in turn.groups]
            names = {name for entry in chosen for name in entry.variables}
        return {name: variable for name, variable in self.trainable.items() if name in names}

    @property
    def parameters(self) -> int:
        """The number of elements in all weights, frozen ones included."""
        return sum(entry.parameters for entry in self.groups)


def classify_variables(
    variables: Mapping[str, tf.Variable],
    moving: Collection[str],
    groups: Sequence[Group],
    options: OptimizerOptions,
) -> ModelVariables:
    """Sort `variables` into moving statistics, which `moving` names, and groups of weights.

    Each weight goes into exactly one group, or InputError is raised. Weights that are not trainable
    or that a `freeze` option names go to `FROZEN`, whatever else they match. `variables` is keyed
    by name without ":0", which is what `moving` holds and what the patterns of `groups` and
    `options.freeze` match.
    """
    weights = {name: variable for name, variable in variables.items() if name not in moving}
    statistics = [name for name in variables if name in moving]
    names = [*weights, *statistics]
    frozen = set(matching(names, options.freeze, "optimizer.freeze"))
    owners = _owners_by_pattern(names, weights, groups)
    for group in groups:
        if group.optimizer:
            frozen.update(matching(names, group.optimizer.freeze, f"Group '{group.name}': freeze"))
    owners |= {n: FROZEN for n, v in weights.items() if n in frozen or not v.trainable}
    left = [name for name in weights if name not in owners]
    if rest := _group_for_the_rest(groups):
        owners |= dict.fromkeys(left, rest)
        # A statistic that no pattern names is still updated if weights in its own scope train.
        training = {name.rpartition("/")[0] for name in weights if not owners[name].frozen}
        untrained = [name for name in statistics if name.rpartition("/")[0] not in training]
        owners = dict.fromkeys(untrained, rest) | owners
    elif left:
        raise InputError(
            f"No group takes {name_some(left)}. Add a group without patterns for the rest."
        )
    frozen.update(name for name, group in owners.items() if group.frozen)
    filled = [
        _with_options(
            group, {name: v for name, v in weights.items() if owners[name] is group}, options
        )
        for group in (*groups, FROZEN)
    ]
    return ModelVariables(weights, statistics, [e for e in filled if e.variables], frozen)


def _owners_by_pattern(
    names: Collection[str], weights: Collection[str], groups: Sequence[Group]
) -> dict[str, Group]:
    """Return the group whose patterns match each of `names`, leaving out unmatched names.

    Raises InputError if two groups match one of `weights`.
    """
    owners: dict[str, Group] = {}
    for group in groups:
        for name in matching(names, group.patterns, f"Group '{group.name}'"):
            if name in owners and name in weights:
                raise InputError(
                    f"{name} is in both group '{owners[name].name}' and group '{group.name}'. "
                    "Narrow their patterns."
                )
            owners[name] = group
    return owners


def _group_for_the_rest(groups: Sequence[Group]) -> Group | None:
    """Return the one group without patterns, which takes all unmatched weights, or None."""
    rest = [group for group in groups if not group.patterns]
    if len(rest) > 1:
        raise InputError(
            f"The groups {name_some(group.name for group in rest)} all lack patterns, but only one "
            "can take the rest. Give the others patterns."
        )
    return rest[0] if rest else None


def _with_options(
    group: Group, variables: Mapping[str, tf.Variable], run: OptimizerOptions
) -> ParameterGroup:
    """Return `group` with its variables and options, taking unset options from `run`."""
    given = group.optimizer or run
    own = [
        k
        for k in _INHERITED
        if k in given.model_fields_set and getattr(given, k) != getattr(run, k)
    ]
    inherited = {key: getattr(run, key) for key in _INHERITED if key not in own}
    return ParameterGroup(group, variables, given.model_copy(update=inherited), own)
