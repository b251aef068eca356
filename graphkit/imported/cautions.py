"""Warnings about what a user's model would do in its own script, but does not do in graphkit."""

import re
from collections.abc import Collection
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import name_some
from graphkit.graphdef.folding import Folded
from graphkit.graphdef.model_graph import Code, ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.ordering import needed_for, topologically_sorted
from graphkit.graphdef.program import Program
from graphkit.graphdef.recipe import Recipe
from graphkit.graphdef.training_mode import batch_statistics
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.step import Step, data_writers, fed_ops, never_updated_variables
from graphkit.notices import Notice, notify, warn

_PENALTY = re.compile(r"([^/]+/[^/]+)/Regularizer")  # of LAYER/WEIGHT


def warn_about_training(step: Step, frozen: Collection[str]) -> None:
    """Warn wherever graphkit's training step may differ from the model's own training loop.

    `frozen` names the variables that `optimizer.freeze` matches, which are meant to stay unchanged.
    """
    program, graph = step.program, step.program.graph
    writers = data_writers(graph)
    stuck = [
        name
        for name in never_updated_variables(program, step.variables)
        if name not in frozen
        and (name in writers if name in program.nodes else name in step.used_in_inference)
    ]
    if stuck:
        text = (
            f"Nothing updates {graph.describe_some(stuck)}, so it keeps its starting value while "
            "the weights move. Add its update to UPDATE_OPS, or train with batch norm in inference "
            "mode; or if that is meant, name it in optimizer.freeze."
        )
        notify(Notice(text, fault=True))
    if program.raced:
        places = name_some(map(graph.describe, program.writes[program.raced[0]]), 3)
        warn(
            f"A step writes {name_some(program.raced, 3)} more than once, in no fixed order: "
            f"{places}. The writes are applied one after another, in the order in which they were "
            "built."
        )
    _report_optimizers(step, frozen)
    _warn_of_constraints(step, frozen)
    if graph.code:
        _warn_of_keras(step, graph.code, frozen)
        _warn_of_switches(step.blueprint)
    losses = [
        p.node for p in graph.ports(tf.GraphKeys.LOSSES) if p.node not in step.blueprint.in_loss
    ]
    fed = fed_ops(graph) if losses else set()
    if decay := [name for name in losses if name not in fed and not _is_times_zero(graph, name)]:
        warn(
            f"The collection 'losses' holds {graph.describe_some(decay)}, which looks like weight "
            "decay but is not part of the loss. Add it to the loss if it should be."
        )


def warn_about_inference(program: Program) -> None:
    """Warn of batch statistics, writes, random ops and step reads in an inference program."""
    graph = program.graph
    remedy = "Pass is_training on to it." if graph.code else "Set its switch in model.inference."
    if batch_norms := batch_statistics(program.nodes):
        warn(
            f"In inference, {graph.describe_some(batch_norms)} still takes batch statistics, so an "
            f"example's result depends on the others in its batch. {remedy}"
        )
    if written := [*program.unwritten, *program.writes]:
        warn(
            f"In inference the model writes {graph.describe_some(written)}, which is not stored. "
            f"{remedy}"
        )
    if program.random_ops:
        warn(
            f"In inference, {graph.describe_some(program.random_ops)} draws random numbers, so the "
            f"results are one sample. If it is a dropout: {remedy[0].lower()}{remedy[1:]}"
        )
    if steps := [name for name in program.variables if name in graph.steps]:
        warn(
            f"In inference the model reads its step, {graph.describe_some(steps)}, which is 0 "
            "there."
        )


def _constant(graph: ModelGraph, port: Port) -> Any:
    """Return the value of a scalar tensor, or None if it is not a constant."""
    return Folded(topologically_sorted(needed_for(graph.view.nodes, [port.node]))).values.get(
        port.node
    )


def _is_times_zero(graph: ModelGraph, name: str) -> bool:
    """Return whether op `name` multiplies by a constant zero, as a disabled weight decay does."""
    node = graph.view.nodes[name]
    return node.op == "Mul" and any(_constant(graph, port) == 0 for port in node.inputs)


def _warn_of_constraints(step: Step, frozen: Collection[str]) -> None:
    """Warn of weight constraints, which graphkit does not apply, except on `frozen` weights.

    An op that assigns a weight a function of its old value, such as a WGAN's clipping, counts too.
    """
    graph = step.program.graph
    view, found = graph.view, dict.fromkeys(graph.code.constrained if graph.code else ())
    for name, node in view.nodes.items():
        for weight in view.written_by(name) if node.op in ("Assign", "AssignVariableOp") else ():
            is_weight = weight in step.program.nodes and graph.variables[weight].trainable
            if is_weight and weight in view.ancestors([node.inputs[1].node]):
                found[weight] = None
    if names := [name for name in found if name not in frozen]:
        warn(
            f"The model constrains or clips {graph.describe_some(names)} apart from its gradient, "
            "and graphkit does not. Apply the constraint where the weight is used."
        )


def _warn_of_keras(step: Step, code: Code, frozen: Collection[str]) -> None:
    """Warn of frozen Keras layers and Keras penalties, which only Keras's `fit` would apply."""
    graph, in_loss = step.program.graph, step.blueprint.in_loss
    moved = {n for n in in_loss & graph.variables.keys() if graph.variables[n].trainable}
    if thawed := [name for name in code.frozen_in_keras if name in moved and name not in frozen]:
        warn(
            f"The layer of {graph.describe_some(thawed)} became untrainable after it was built, "
            "which only Keras's fit heeds. Name its weights in optimizer.freeze."
        )
    # Each use of `layer.losses` builds a weight's penalty anew, so only the names show it.
    counted = {match[1] for name in in_loss if (match := _PENALTY.search(name))}
    penalties = {name: _PENALTY.search(name) for name in code.losses_in_keras}
    lacking = [
        match[1] if match else name
        for name, match in penalties.items()
        if name not in in_loss and not (match and match[1] in counted)
    ]
    if lacking := list(dict.fromkeys(lacking)):
        warn(
            f"The loss lacks the Keras penalty on {graph.describe_some(lacking)}, which only "
            "Keras's fit adds. Add sum(model.losses) to the loss."
        )


def _warn_of_switches(blueprint: Blueprint) -> None:
    """Warn of mode switches that would keep their inference value during training.

    The user's own script would feed them, but here they keep their default or initial value.
    """
    graph = blueprint.graph
    nodes = graph.view.nodes
    for port, (wanted, _) in Recipe(graph).switches.items():
        if port in blueprint.constants or port.node not in blueprint.in_loss:
            continue
        definition = graph.variable_definitions.get(port.node)
        starts = [Port.parse(definition.initial_value_name)] if definition else []
        for start in (*starts, *nodes[port.node].inputs):
            value = _constant(graph, start)
            # For a dropout level, `wanted` is the one that drops nothing.
            if (value != wanted) if isinstance(wanted, bool) else (value == wanted):
                warn(
                    f"The switch {graph.describe(port.node)} stays {value} in training, as it is "
                    f"in inference. Give its value as in --set 'model.training={{{port}: VALUE}}'."
                )


def _report_optimizers(step: Step, frozen: Collection[str]) -> None:
    """Tell the user that the graph's own optimisers are not run.

    This is a warning if there are several, or if one skips weights that are not in `frozen`.
    """
    graph = step.program.graph
    if not graph.optimizers:
        return
    places = {
        name: graph.code.place(ops[0]) if graph.code else ""
        for name, ops in graph.optimizers.items()
    }
    names = name_some(f"{name} ({place})" if place else name for name, place in places.items())
    moved = {
        v for ops in graph.optimizers.values() for op in ops for v in graph.view.written_by(op)
    }
    spared = [
        name
        for name, spec in step.variables.items()
        if spec.trainable
        and name in step.program.nodes
        and name not in moved
        and name not in frozen
    ]
    if len(places) > 1:
        warn(
            f"The model has {len(places)} optimisers: {names}. None is run: graphkit minimises the "
            "one loss over all weights, so alternating updates, as in a GAN, are not carried over. "
            "Name the weights that this loss must not move in optimizer.freeze."
        )
    elif spared:
        warn(
            f"The model's own optimiser, {names}, leaves {name_some(spared, 3)} alone, and "
            "graphkit does not. Name them in optimizer.freeze to keep it so."
        )
    else:
        text = f"The model's own optimiser, {names}, is not run: the keys optimizer.* apply."
        notify(Notice(text, warning=False))
