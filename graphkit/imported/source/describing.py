"""From a function's trace to its blueprint: which tensors are its switches, loss and outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphkit.errors import InputError, did_you_mean
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.own_training import OwnTurn
from graphkit.graphdef.recipe import Recipe
from graphkit.imported.blueprint import Blueprint, own_training
from graphkit.imported.options import NAMED_LOSSES, ImportedConfig
from graphkit.imported.source.calling import MODE_NAMES
from graphkit.imported.source.tracing import Trace
from graphkit.imported.switches import switch_values


def describe(
    traced: Trace, training: bool, has_optimizer: bool, config: ImportedConfig
) -> Blueprint:
    """Make a blueprint from a trace, sorting its results into loss, scalar metrics and outputs.

    `training` is the mode that it was traced in, and decides the values of the mode switches.
    `has_optimizer` says that the model trains with its own, even if this trace built none.
    """
    graph, view, options = traced.graph, traced.graph.view, config.model
    inputs = {name: port for name, port in traced.inputs.items() if name not in MODE_NAMES}
    constants: dict[Port, Any] = {p: training for n, p in traced.inputs.items() if n in MODE_NAMES}
    constants |= {Port(n): training for n in view.nodes if n.endswith("keras_learning_phase")}
    key = "training" if training else "inference"
    for name, value in getattr(options, key).items():
        port = inputs.pop(name) if name in inputs else graph.port(name, f"model.{key}")
        constants[port] = value
    open_levels: list[Port] = []
    if options.conventions > 1:
        found, open_levels = switch_values(Recipe(graph), training, [*constants, *inputs.values()])
        constants |= found

    own, turns = own_training(graph, options)
    results = dict(traced.results)
    loss: Port | str | None = (
        options.loss if options.loss in NAMED_LOSSES and options.loss not in results else None
    )
    loss = loss or _loss(graph, results, turns, options.loss)
    results.pop("loss", None)
    metrics = {name: port for name, port in results.items() if view.shape(port) == ()}
    outputs = {name: port for name, port in results.items() if name not in metrics}
    sizes = {
        name: shape[0] for name, port in inputs.items() if (shape := view.shape(port)) and shape[0]
    }
    asked = {size for name, size in sizes.items() if name in traced.given}
    built_in = [size for size in sizes.values() if size not in asked]
    is_whole = bool(turns or has_optimizer) and not options.loss
    made = Blueprint(
        graph,
        inputs,
        constants,
        loss,
        metrics,
        outputs,
        next(iter([*built_in, *asked]), None),
        bool(built_in),
        tuple(name for name, spec in traced.given.items() if spec and name in inputs),
        tuple(traced.importer.digests()),
        loss_is_whole=is_whole if options.penalties is None else not options.penalties,
        own=own,
        turns=turns,
        open_levels=open_levels,
        streaming={} if training else traced.streaming,
        has_no_adapter=traced.offered is not None,
    )
    if loss is None or made.loss_is_whole or options.conventions == 1:
        return made
    decay = made.unused_decay if options.penalties else []
    return replace(
        made, more_penalties=[*(graph.code.losses_in_keras if graph.code else ()), *decay]
    )


def _loss(
    graph: ModelGraph, results: dict[str, Port], turns: Sequence[OwnTurn], chosen: str | None
) -> Port | None:
    """Return the loss, given the function's `results` by key.

    It is the result that `chosen` (`model.loss`) names, else the one called "loss", else what the
    first of `turns` minimises.
    """
    if chosen and chosen not in results:
        raise InputError(
            f"model.loss: {graph.label} returns no '{chosen}'.{did_you_mean(chosen, results)} "
            "For a function it is the key of a returned tensor."
        )
    returned = results.get("loss")
    loss = results[chosen] if chosen else returned
    minimised = [each.loss for turn in turns for each in turn.passes]
    if loss and graph.view.shape(loss) and loss not in minimised:
        raise InputError(
            f"The loss of {graph.label}, {graph.describe(loss.node)}, has shape "
            f"{list(graph.view.shape(loss) or ())}. Reduce it to a scalar, as with tf.reduce_mean."
        )
    return loss or next(iter(minimised), None)
