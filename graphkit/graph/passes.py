"""A stage's forward and backward pass on each tower."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.config import Config
from graphkit.devices.placement import DeviceFunction, Placement
from graphkit.graph.feed import Feed
from graphkit.graph.gradients import dense_gradient
from graphkit.graph.towers import on_tower
from graphkit.stage.base import Stage
from graphkit.tower.call import call_tower, tower_scalars
from graphkit.tower.context import Context
from graphkit.tower.control_flow import control_flow_of
from graphkit.tower.failures import blaming_a_missing_gradient
from graphkit.tower.output import Tensors, TowerOutput
from graphkit.tower.variables import added_to, by_name


@dataclass(frozen=True)
class Tower:
    """One tower's forward pass."""

    index: int
    device: DeviceFunction
    output: TowerOutput
    scalars: Tensors  # the loss, its terms, the metrics
    #: The variables that it made, and the next value that it gives each moving statistic.
    made: Mapping[str, tf.Variable]
    statistics: Mapping[str, tuple[tf.Variable, tf.Tensor]]
    #: `tf.GraphKeys.UPDATE_OPS` that it made instead of calling `Context.update`.
    stray_updates: Sequence[tf.Operation]
    #: Of layers or random draws that have one name, and so are tied.
    warnings: Sequence[str]


def forward(
    stage: Stage[Any, Any],
    feed: Feed,
    placement: Placement,
    index: int,
    after: Sequence[tf.Tensor] = (),
) -> Tower:
    """Build the stage's tower on its share of the batch. It waits for the tensors in `after`."""
    device = placement.device_setter(index)
    with (
        on_tower(index, device, stage.config.seed, _scope(index)) as made,
        added_to(tf.GraphKeys.UPDATE_OPS) as stray_updates,
    ):
        batch = feed.shares[index].batch
        if after:
            with tf.control_dependencies([tf.group(list(after))]):
                batch = {name: tf.identity(tensor) for name, tensor in batch.items()}
        context = _context(stage.config, feed, index, placement.on_gpu)
        output, warnings = call_tower(stage.tower, batch, context)
        scalars = tower_scalars(output)
    statistics = dict(context.updates)
    return Tower(index, device, output, scalars, by_name(made), statistics, stray_updates, warnings)


def backward(tower: Tower, variables: Mapping[str, tf.Variable], seed: int) -> Tensors:
    """The gradient of the tower's loss, for each of `variables` that it reaches.

    All are dense, because optimisers treat untouched rows of a sparse gradient differently, and
    accumulation would then change the result.
    """
    loss = tower.scalars["loss"]
    with (
        on_tower(tower.index, tower.device, seed, _scope(tower.index)),
        control_flow_of(loss.graph),
        blaming_a_missing_gradient(loss.graph),
    ):
        gradients = tf.gradients(loss, list(variables.values()))
        return {
            name: dense_gradient(gradient, variables[name])
            for name, gradient in zip(variables, gradients, strict=True)
            if gradient is not None
        }


def _scope(index: int) -> str:
    return f"tower_{index}/"  # with the slash, both passes enter the same one


def _context(config: Config, feed: Feed, index: int, on_gpu: bool) -> Context:
    size = config.batch_size // config.devices.tower_count
    first_example = feed.micro_batch * config.batch_size + index * size
    return Context(
        training=True,
        step=feed.step_value,
        batch_size=size,
        position=feed.step_value * config.examples_per_update + first_example,
        seed=config.seed,
        on_gpu=on_gpu,
        save_memory=config.devices.recompute,
        compiled=config.devices.xla,
        compute_dtype=tf.bfloat16 if config.devices.precision == "mixed" else tf.float32,
        state=feed.shares[index].state,
        state_found=feed.shares[index].state_found,
    )
