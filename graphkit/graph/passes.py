"""A stage's forward and backward pass on each tower."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.config import Config
from graphkit.devices.placement import DeviceFunction, Placement
from graphkit.graph.feed import Feed
from graphkit.graph.gradients import Gradients, dense_gradient, sparse_gradient
from graphkit.graph.synchronising import pool_other_norms, require_not_recomputed
from graphkit.graph.towers import on_tower
from graphkit.stage.base import Stage
from graphkit.stage.turns import Round, Rule, gradient_key
from graphkit.tower.call import call_tower, tower_scalars
from graphkit.tower.context import Context
from graphkit.tower.control_flow import control_flow_of
from graphkit.tower.exchanges import Exchanges
from graphkit.tower.failures import explaining_missing_gradients
from graphkit.tower.output import Tensors, TowerOutput
from graphkit.tower.variables import added_to, by_name

_SEEDS_APART = 1_000_003


@dataclass(frozen=True)
class Tower:
    """One tower's forward pass."""

    index: int
    scope: str  # the name scope of both its passes
    device: DeviceFunction
    output: TowerOutput
    scalars: Tensors  # the loss, its terms, the metrics
    #: The variables that the tower created, and the next value of each moving statistic.
    made: Mapping[str, tf.Variable]
    statistics: Tensors
    #: Ops that the tower added to `tf.GraphKeys.UPDATE_OPS` instead of calling `Context.update`.
    stray_updates: Sequence[tf.Operation]
    #: Warnings about layers or random ops with the same name, which share weights or numbers.
    warnings: Sequence[str]
    #: With `--sync-batch-norm`, the ops at which the tower needs means over all towers.
    exchanges: Exchanges | None
    #: The slices of `graph.get_operations()` that are the tower's. `backward` appends one.
    spans: list[slice]


def forward(
    stage: Stage[Any, Any],
    feed: Feed,
    placement: Placement,
    plan: Round,
    turn: int,
    index: int,
    after: Sequence[tf.Tensor] = (),
) -> Tower:
    """Build the forward pass of tower `index` on its share of the batch, for `plan.turns[turn]`.

    At run time the tower starts only once the tensors in `after` are computed.
    """
    device, graph = placement.device_setter(index), tf.get_default_graph()
    start = graph.num_operations()
    # The last slash makes both passes enter the same name scope.
    scope = f"tower_{index}/" + (f"{plan.turns[turn].name}/" if len(plan.turns) > 1 else "")
    with (
        on_tower(index, device, stage.config.seed, scope) as made,
        added_to(tf.GraphKeys.UPDATE_OPS) as strays,
    ):
        batch = feed.shares[index].batch
        if after:
            with tf.control_dependencies([tf.group(list(after))]):
                batch = {name: tf.identity(tensor) for name, tensor in batch.items()}
        context = _context(stage.config, feed, placement, plan, turn, index)
        output, warnings = call_tower(stage.tower, batch, context)
        scalars = tower_scalars(output)
        next_values = {
            n: tf.convert_to_tensor(v, old.dtype) for n, (old, v) in context.updates.items()
        }
        pooled = {}
        if placement.synchronised:
            inputs = [batch[n] for n, field in stage.fields().items() if not field.batch_axis]
            ops = graph.get_operations()[start:]
            pooled = pool_other_norms(ops, inputs, next_values.values(), context)
    statistics = {n: pooled.get(value.name, value) for n, value in next_values.items()}
    spans = [slice(start, graph.num_operations())]
    return Tower(
        index,
        scope,
        device,
        output,
        scalars,
        by_name(made),
        statistics,
        strays,
        warnings,
        context._exchanges,
        spans,
    )


def backward(
    tower: Tower, variables: Mapping[str, tf.Variable], seed: int, rule: Rule | None
) -> Gradients:
    """Return the tower's gradients by `gradient_key`, for each of `variables` that has one.

    Without a `rule` they are those of the tower's loss, and all are dense: optimisers treat the
    untouched rows of a sparse gradient differently. A rule says which it needs, and which are to
    stay sparse. `seed` is the run's, for `model_scope`.
    """
    graph = tower.scalars["loss"].graph
    start = graph.num_operations()
    passes: list[tuple[tf.Tensor, Mapping[str, bool]]] = [
        (tower.scalars["loss"], dict.fromkeys(variables, False))
    ]
    if rule and rule.passes:
        passes = [(tower.output.outputs[loss], weights) for loss, weights in rule.passes]
    found: dict[str, tf.Tensor | tf.IndexedSlices] = {}
    with (
        on_tower(tower.index, tower.device, seed, tower.scope),
        control_flow_of(graph),
        explaining_missing_gradients(graph),
    ):
        for number, (loss, stays_sparse) in enumerate(passes):
            names = [name for name in variables if name in stays_sparse]
            gradients = tf.gradients(loss, [variables[name] for name in names])
            for name, gradient in zip(names, gradients, strict=True):
                if gradient is not None:
                    convert = sparse_gradient if stays_sparse[name] else dense_gradient
                    found[gradient_key(name, number)] = convert(gradient, variables[name])
    tower.spans.append(slice(start, graph.num_operations()))
    if tower.exchanges:
        require_not_recomputed(graph.get_operations()[start:], tower.exchanges)
    return found


def ops_of(turns: Sequence[Sequence[Tower]]) -> list[set[tf.Operation]]:
    """Return the set of each tower's ops in the default graph, over both passes and all turns.

    `turns` holds each turn's towers, in order.
    """
    ops = tf.get_default_graph().get_operations()
    return [
        {op for tower in alike for span in tower.spans for op in ops[span]}
        for alike in zip(*turns, strict=True)
    ]


def _context(
    config: Config, feed: Feed, placement: Placement, plan: Round, turn: int, index: int
) -> Context:
    """Return the training `Context` of tower `index`, for `plan.turns[turn]`."""
    step_size = config.examples_per_update * (max(plan.batches) + 1)
    size = config.tower_batch_size
    first_example = feed.micro_batch * config.batch_size + index * size
    context = Context(
        training=True,
        step=feed.step_value,
        batch_size=size,
        position=feed.step_value * step_size + first_example,
        # Turns on the same batch draw their noise anew, as separate calls of `Session.run` do.
        seed=(config.seed + turn * _SEEDS_APART) % 2**31,
        on_gpu=placement.on_gpu,
        save_memory=config.devices.recompute,
        compiled=config.devices.xla,
        compute_dtype=tf.bfloat16 if config.devices.precision == "mixed" else tf.float32,
        state=feed.shares[index].state,
        state_found=feed.shares[index].state_found,
        deterministic=config.devices.deterministic,
        turn=plan.turns[turn].name,
    )
    if placement.synchronised:
        context._exchanges = Exchanges(config.devices.tower_count)
    return context
