"""Optimisers that take turns, as a GAN's do. A step is then one round of turns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from graphkit.config.options import split_turn
from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.tower.output import Tensors

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Turn:
    """One optimiser's part of a step. It minimises what `tower` returns when `context.turn` is it.

    It moves the weights of the stage's `groups` with these names, or of all if none is named. It
    is taken `repeats` times in a row, each time on another batch.
    """

    name: str
    groups: Sequence[str] = ()
    repeats: int = 1


class Backward(NamedTuple):
    """One backward pass that a `Rule` needs.

    `loss` is the key of a scalar in `TowerOutput.outputs`. `weights` names the variables to
    differentiate it by, and says for each whether its gradient is to stay sparse.
    """

    loss: str
    weights: Mapping[str, bool]


@dataclass(frozen=True)
class RuleInputs:
    """What a `Rule` updates one copy of the variables from."""

    #: That copy, with the rule's own slots, by stored name.
    variables: Mapping[str, tf.Variable]
    #: The means over towers and micro-batches, by `gradient_key`. A sparse gradient has the slices
    #: of all of them, with repeated rows. A frozen weight has no entry.
    gradients: Mapping[str, tf.Tensor | tf.IndexedSlices]
    #: The float32 mean of each of the rule's `measured` scalars.
    measured: Tensors
    step: tf.Tensor  # int64: the steps done before this one
    rate: tf.Tensor  # float32: the learning rate that the config gives at this step
    #: Given dense gradients by weight name and a rate, returns the op of the config's optimiser.
    optimize: Callable[[Tensors, tf.Tensor], tf.Operation]


class Rule(Protocol):
    """A way to get from gradients to new weights that replaces the config's optimiser."""

    #: What the rule does and where its settings come from, for the run's first lines.
    description: str
    passes: Sequence[Backward]
    #: Keys of scalars in `TowerOutput.outputs` that the update depends on, such as a token count.
    measured: Sequence[str]

    def learning_rate(
        self, variables: Mapping[str, tf.Variable], step: tf.Tensor, rate: tf.Tensor
    ) -> tf.Tensor:
        """Return the float32 rate to log, or NaN. The arguments are those of `RuleInputs`."""

    def apply(self, given: RuleInputs) -> tf.Operation:
        """Return the op that updates `given.variables`."""


@dataclass(frozen=True)
class RuledTurn(Turn):
    """A turn of a user's model, which its own optimiser or constraints update."""

    rule: Rule | None = None


def rule_of(turn: Turn) -> Rule | None:
    """Return the rule that updates the weights in `turn`, or None for the config's optimiser."""
    return turn.rule if isinstance(turn, RuledTurn) else None


def gradient_key(weight: str, number: int) -> str:
    """Return the name of a weight's gradient in a turn's backward pass `number`, counted from 0."""
    return f"{weight}#{number}" if number else weight


def weight_of(key: str) -> str:
    """Return the name of the weight that a `gradient_key` belongs to."""
    return key.partition("#")[0]


class Move(NamedTuple):
    """One taking of a turn: its index in `Round.turns`, and that of its batch in the round."""

    turn: int
    batch: int


@dataclass(frozen=True)
class Round:
    """The turns of one step, in the order of their first move, and all moves in order."""

    turns: Sequence[Turn]
    moves: Sequence[Move]

    @property
    def batches(self) -> list[int]:
        """The batch of each move. Every turn starts at batch 0, and a repeat takes the next."""
        return [move.batch for move in self.moves]


def plan_round(turns: Sequence[Turn], order: Sequence[str]) -> Round:
    """Return the round of a stage's `turns`, in their own order unless `order` has entries.

    `order` is `optimizer.turns`, with entries such as "critic*5". A turn that it leaves out is not
    taken.
    """
    by_name = {turn.name: turn for turn in turns}
    for turn in turns:
        if by_name[turn.name] is not turn or not _NAME.fullmatch(turn.name) or turn.repeats < 1:
            raise InputError(
                f"The turn {turn.name!r} needs a name of its own, made of letters, digits and _.-, "
                "and at least one repeat."
            )
    wanted = list(map(split_turn, order)) or [(turn.name, turn.repeats) for turn in turns]
    taken = Counter[str]()
    moves = []
    for name, repeats in wanted:
        if name not in by_name:
            raise InputError(
                f"optimizer.turns: the model has no turn '{name}'.{did_you_mean(name, by_name)} "
                f"It has {name_some(by_name, 10)}."
            )
        before = taken[name]
        taken[name] += repeats
        moves += [Move(list(taken).index(name), batch) for batch in range(before, taken[name])]
    return Round([by_name[name] for name in taken], moves)
