"""Checking that dividing the batch leaves the update the same, by running both ways on CPUs.

The verdict rests on the gradients, not the weights: Adam's first step is the gradient's sign, which
makes rounding in a gradient near zero look like a whole step.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.config import with_settings
from graphkit.config.options import DeviceOptions
from graphkit.data.dataset import Arrays, Dataset
from graphkit.devices.placement import Placement
from graphkit.errors import InputError, name_some
from graphkit.graph.build import TrainGraph, build_graph
from graphkit.graph.runner import StepResult, trial_runner
from graphkit.inspection.causes import (
    BATCH_STATISTICS,
    STATEFUL_RANDOMNESS,
    STATELESS_RANDOMNESS,
    UNEQUAL_COUNTS,
    structural_causes,
)
from graphkit.inspection.report import Comparison, Finding
from graphkit.stage.base import Stage
from graphkit.tower.failures import ModelFailure, describe_failure
from graphkit.tower.output import Tensors

#: The relative difference of two gradients that float32 rounding can explain.
TOLERANCE = 1e-3

_EXPLANATIONS = {
    BATCH_STATISTICS: "batch statistics, which each slice of the batch takes from its own examples",
    UNEQUAL_COUNTS: "unequal counts of valid pixels or points, by which each slice divides {}",
    STATEFUL_RANDOMNESS: "stateful random ops, which context.uniform would make repeatable",
    STATELESS_RANDOMNESS: "dropout or other random ops, whose masks change with the tower count",
}


class _UpdateFailed(Exception):
    """An op raised, or the loss or the gradient was not finite."""


class _Unoptimised(Placement):
    def session_config(self) -> tf.ConfigProto:
        """Return the config with Grappler off: optimising many towers takes longer than one run."""
        config = super().session_config()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        return config


@dataclass(frozen=True)
class _Outcome:
    """One update's graph and result, and the trained weights after it."""

    graph: TrainGraph
    step: StepResult  # `also` has the gradients
    weights: Arrays


def compare_updates(stage: Stage[Any, Any]) -> tuple[Comparison | None, list[Finding]]:
    """Run one update on a single tower, and again on the stage's towers and micro-batches.

    Return (how the two differ, findings). The first is None if an update failed, or if the stage
    does not divide its batch.
    """
    data = stage.training_data().train
    if not len(data):
        raise InputError(f"There is no training example in {data.description}.")
    try:
        return _compare(stage, data)
    except _UpdateFailed as failure:
        return None, [Finding("update_failed", "fault", str(failure))]


def _compare(stage: Stage[Any, Any], data: Dataset) -> tuple[Comparison | None, list[Finding]]:
    """Do the work of `compare_updates` on the training `data`; may raise `_UpdateFailed`."""
    config = stage.config
    towers, accumulate = config.devices.tower_count, config.train.accumulate
    # A model with a batch size built in must take the examples as micro-batches.
    turns = towers * accumulate if config.fixed_tower_batch() else 1
    whole = _one_update(stage, data, 1, turns)
    if towers * accumulate == 1:
        message = "One update ran. Add --num-gpus, --towers or --accumulate to compare it."
        return None, [Finding("not_checked", "note", message)]
    split = _one_update(stage, data, towers, accumulate)

    relative = _relative_difference(whole.step.also, split.step.also)
    causes = structural_causes(whole.graph, config.examples_per_update)
    summed = _summed_terms(whole, split, towers * accumulate, causes.get(UNEQUAL_COUNTS, []))
    if relative <= TOLERANCE or turns > 1:
        causes = {}
    sequential = None
    pooled = split.graph.placement.synchronised
    if causes and towers > 1 and not pooled and STATEFUL_RANDOMNESS not in causes:
        # The known causes would mask any other difference. One tower that runs the same slices
        # in sequence has those causes too, so it must agree with the towers.
        in_turn = _one_update(stage, data, 1, towers * accumulate)
        sequential = _relative_difference(in_turn.step.also, split.step.also)
    largest, variable = _largest_difference(whole.step.also, split.step.also)
    comparison = Comparison(
        towers,
        accumulate,
        config.examples_per_update,
        relative,
        largest,
        variable,
        _largest_difference(whole.weights, split.weights)[0],
        list(causes),
        sequential,
    )
    findings = _judge(comparison, causes, summed, pooled)
    if turns > 1:
        message = "The model's batch size is fixed, so the single tower ran micro-batches."
        findings.append(Finding("not_checked", "note", message))
    return comparison, findings


def _one_update(stage: Stage[Any, Any], data: Dataset, towers: int, accumulate: int) -> _Outcome:
    """Run the stage's first update on `towers` CPU towers with `accumulate` micro-batches.

    The number of examples stays the stage's. The update runs in float32 and without XLA, so that
    rounding stays far below the tolerance. Raise `_UpdateFailed` if it fails.
    """
    given = stage.config.devices
    devices = DeviceOptions(
        towers=towers,
        variables="replicated" if given.replicated else "shared",
        **given.model_dump(include={"threads", "recompute", "sync_batch_norm"}),
    )
    settings = {f"devices.{key}": value for key, value in devices.model_dump().items()}
    settings["train.batch_size"] = stage.config.examples_per_update // accumulate
    settings["train.accumulate"] = accumulate
    divided = type(stage)(with_settings(stage.config, settings))
    graph = build_graph(divided, _Unoptimised(devices))
    try:
        with trial_runner(graph, divided, data, _gradients(graph)) as runner:
            step = runner.advance()
            weights = runner.model_weights()
    except tf.errors.OpError as error:
        raise _UpdateFailed(f"The update fails{describe_failure(graph.graph, error)}") from error
    except ModelFailure as error:
        raise _UpdateFailed(str(error)) from error
    if step.skipped:
        raise _UpdateFailed(step.skipped)
    return _Outcome(graph, step, {name: weights[name] for name in graph.gradients})


def _gradients(graph: TrainGraph) -> list[Tensors]:
    """Return each turn's gradients, under names that tell the turns apart if there are several."""
    if len(graph.turns) == 1:
        return [graph.update.gradients]
    return [
        {f"{name} in the turn {built.turn.name}": g for name, g in built.update.gradients.items()}
        for built in graph.turns
    ]


def _relative_difference(first: Arrays, second: Arrays) -> float:
    """Return |first - second| / |first|, in the L2 norm of all arrays; 1 if only `first` is 0.

    Both hold arrays under the same names and in the same shapes.
    """

    def norm(arrays: Iterable[np.ndarray]) -> float:
        return math.sqrt(sum(np.square(array, dtype=np.float64).sum() for array in arrays))

    gap = norm(first[name] - second[name] for name in first)
    return gap / (norm(first.values()) or gap) if gap else 0.0


def _largest_difference(first: Arrays, second: Arrays) -> tuple[float, str]:
    """Return the largest absolute difference of any element, and the name of its array.

    `first` and `second` hold arrays under the same names and in the same shapes.
    """
    return max((float(np.abs(first[n] - second[n]).max(initial=0)), n) for n in first)


def _summed_terms(whole: _Outcome, split: _Outcome, shares: int, counted: list[str]) -> list[str]:
    """Return the loss terms that are sums over the batch instead of means.

    Such a term is about `shares` (towers times micro-batches) times larger in `whole` than in
    `split`. Terms in `counted`, which divide by a count of valid values, are left out.
    """
    return [
        term
        for term in whole.graph.towers[0].output.losses
        if term not in counted
        and split.step.scalars[term]
        and math.isclose(whole.step.scalars[term], shares * split.step.scalars[term], rel_tol=0.1)
    ]


def _statistics_advice(comparison: Comparison, pooled: bool) -> str:
    """Return a sentence on what `--sync-batch-norm` can do. `pooled` says whether it is on."""
    if comparison.accumulate > 1:
        return "--sync-batch-norm takes the statistics over all towers, but not over micro-batches."
    if not pooled:
        return "--sync-batch-norm takes the statistics over all towers."
    return (
        "With --sync-batch-norm, that leaves statistics which it does not recognise, and rounding, "
        "which deep nets with batch norm raise to about a percent."
    )


def _judge(
    comparison: Comparison, causes: dict[str, list[str]], summed: list[str], pooled: bool
) -> list[Finding]:
    """Return the verdict on a comparison: a fault, a note that explains the difference, or nothing.

    `causes` maps each structural cause, such as `BATCH_STATISTICS`, to the names of the loss terms
    that it affects. `summed` names the terms that are sums over the batch. `pooled` says whether
    batch norm is synchronised across towers.
    """
    difference = f"Dividing the batch changes the gradient by {comparison.relative_difference:.1%}"
    sequential = comparison.sequential_difference or 0.0
    if summed:
        message = (
            f"The loss term {name_some(summed)} is a sum over the batch, so it shrinks as the "
            "batch is divided among towers and micro-batches. Take the mean over examples."
        )
        return [Finding("update_differs", "fault", message, summed)]
    if sequential > TOLERANCE:
        message = (
            f"The towers' gradient differs by {sequential:.1%} from that of one tower that runs "
            "their slices of the batch in sequence. Look for what differs from one call of tower() "
            "to the next."
        )
        return [Finding("update_differs", "fault", message)]
    if causes:
        reasons = [_EXPLANATIONS[cause].format(name_some(t, 3)) for cause, t in causes.items()]
        message = f"{difference}. That is expected from {'; and from '.join(reasons)}."
        if BATCH_STATISTICS in causes:
            message += f" {_statistics_advice(comparison, pooled)}"
        return [Finding("expected_difference", "note", message)]
    if comparison.relative_difference > TOLERANCE:
        message = (
            f"{difference}, most in {comparison.variable}, and neither batch statistics nor "
            "unequal counts explain it. Look for an op that mixes the examples of a batch, or a "
            "field with the wrong batch_axis."
        )
        return [Finding("update_differs", "fault", message, [comparison.variable])]
    return []
