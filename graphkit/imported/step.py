"""What one training step of a user's model runs, and what the user should know about it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, name_some
from graphkit.imported.blueprint import LOSS, Blueprint
from graphkit.notices import Notice, notify, warn
from graphkit.tf1.endpoints import likely_inputs
from graphkit.tf1.model_graph import ModelGraph, VariableSpec
from graphkit.tf1.ordering import needed_for
from graphkit.tf1.program import Program, runnable
from graphkit.weights.record import MODEL_ROLES
from graphkit.weights.roles import guess_role

_MOVING_AVERAGE = re.compile(r"AssignMovingAvg|AssignNewValue")
# Fused batch norm too, on a tensor reshaped so that its examples are the channels.
_LAYER_NORM = re.compile("layer_?norm", re.IGNORECASE)
_UNNAMED = re.compile(r"(.*/)?Variable(_[0-9]+)?")


@dataclass(frozen=True)
class Step:
    blueprint: Blueprint
    program: Program
    #: What a checkpoint holds: all that either mode uses, or that the model's Saver would want.
    variables: Mapping[str, VariableSpec]
    fields: list[str]
    used_in_inference: Collection[str] = ()


def plan_step(training: Blueprint, inference: Blueprint) -> Step:
    graph = training.graph
    later = inference.programs
    used_later = {name: inference.graph.variables[name] for p in later for name in p.variables}
    updates = _runnable(training, graph.collection(tf.GraphKeys.UPDATE_OPS))
    program = training.training(updates)
    if strays := _runnable(training, _stray_updates(graph, _still(program, used_later))):
        before, program = program, training.training([*updates, *strays])
        if adopted := [name for name in program.writes if name not in before.writes]:
            text = (
                f"The updates of {graph.describe_some(adopted)} are not in UPDATE_OPS, but are run."
            )
            notify(Notice(text, warning=False))
    listed = _model_variables(graph) if graph.code else ()
    own = {
        n: s for n, s in graph.variables.items() if s.trainable or n in program.nodes or n in listed
    }
    _require_same_variables(graph, inference.graph, used_later)
    _require_no_written_weight(program)
    variables = {n: spec for n, spec in (used_later | own).items() if n not in graph.steps}
    fields = [
        *training.parameters,
        *training.fields_of(program),
        *(name for each in later for name in each.inputs),
    ]
    return Step(training, program, variables, list(dict.fromkeys(fields)), used_later.keys())


def warn_about_training(step: Step, frozen: Collection[str]) -> None:
    program, graph = step.program, step.program.graph
    writers = _writers(graph)
    still = [
        name
        for name in _still(program, step.variables)
        if name not in frozen
        and (name in writers if name in program.nodes else name in step.used_in_inference)
    ]
    if still:
        text = (
            f"Nothing updates {graph.describe_some(still)}, so it keeps its starting value while "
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
    _tell_of_optimizers(step, frozen)
    losses = [
        p.node for p in graph.ports(tf.GraphKeys.LOSSES) if p.node not in step.blueprint.in_loss
    ]
    fed = _fed(graph) if losses else set()
    if decay := [name for name in losses if name not in fed]:
        warn(
            f"The collection 'losses' holds {graph.describe_some(decay)}, which looks like weight "
            "decay but is not part of the loss. Add it to the loss if it should be."
        )


def warn_about_inference(program: Program) -> None:
    graph = program.graph
    remedy = "Pass is_training on to it." if graph.code else "Set its switch in model.inference."
    batch_norms = [
        name
        for name, node in program.nodes.items()
        if node.op.startswith("FusedBatchNorm")
        and node.attribute("is_training").b
        and not _LAYER_NORM.search(name)
    ]
    if batch_norms:
        warn(
            f"In inference, {graph.describe_some(batch_norms)} still takes batch statistics, so an "
            f"example's result depends on the others in its batch. {remedy}"
        )
    if written := [*program.unwritten, *program.writes]:
        warn(
            f"In inference the model writes {graph.describe_some(written)}, which is not stored. "
            f"{remedy}"
        )
    if program.draws:
        warn(
            f"In inference, {graph.describe_some(program.draws)} draws random numbers, so the "
            f"results are one sample. If it is a dropout: {remedy[0].lower()}{remedy[1:]}"
        )
    if steps := [name for name in program.variables if name in graph.steps]:
        warn(
            f"In inference the model reads its step, {graph.describe_some(steps)}, which is 0 "
            "there."
        )


def _model_variables(graph: ModelGraph) -> set[str]:
    """The global variables, without the optimisers' own and without averages of weights."""
    view, names = graph.view, graph.collection(tf.GraphKeys.GLOBAL_VARIABLES)
    applies = [view.nodes[name] for ops in graph.optimizers.values() for name in ops]
    slots = {p.node for node in applies for p in node.inputs[1:]}  # a rate is read, not handed over
    return {
        name
        for name in names
        if name not in slots
        and guess_role(name, graph.variables) in MODEL_ROLES
        and graph.variables[name].dtype != tf.string
    }


def _runnable(blueprint: Blueprint, names: list[str]) -> list[str]:
    return names and runnable(blueprint.graph, names, blueprint.inputs, blueprint.constants)


def _still(program: Program, variables: Mapping[str, VariableSpec]) -> list[str]:
    """The variables that neither gradients nor writes change."""
    return [n for n, spec in variables.items() if not spec.trainable and n not in program.writes]


def _fed(graph: ModelGraph) -> set[str]:
    return graph.view.descendants(node.name for node in likely_inputs(graph.view))


def _writers(graph: ModelGraph) -> dict[str, list[str]]:
    """The ops that give each variable a value which depends on the data."""
    found: dict[str, list[str]] = {}
    fed, view = _fed(graph), graph.view
    for name in filter(fed.__contains__, view.nodes):
        is_loader = any(
            view.nodes[p.node].op.startswith(("Placeholder", "Restore"))
            for p in view.nodes[name].inputs
        )
        for variable in () if is_loader else view.written_by(name):
            found.setdefault(variable, []).append(name)
    return found


def _stray_updates(graph: ModelGraph, variables: list[str]) -> list[str]:
    """Moving averages in no collection, as `tf.keras` leaves them; and a train op's writes."""
    if not variables:
        return []
    writers, trained = (
        _writers(graph),
        graph.view.ancestors(graph.collection(tf.GraphKeys.TRAIN_OP)),
    )
    ops = [name for variable in variables for name in writers.get(variable, ())]
    return [name for name in ops if name in trained or _MOVING_AVERAGE.search(name)]


def _require_same_variables(
    training: ModelGraph, inference: ModelGraph, used: Mapping[str, VariableSpec]
) -> None:
    """Unnamed variables are numbered as they come, so one more in a mode renames later ones."""
    shifted = training.variables.keys() != inference.variables.keys()
    for name, spec in used.items():
        if (other := training.variables.get(name)) is None:
            continue
        moved = (
            shifted
            and _UNNAMED.fullmatch(name)
            and training.describe(name) != inference.describe(name)
        )
        if moved or other.shape != spec.shape:
            raise InputError(
                f"The variable {training.describe(name)} of shape {list(other.shape or ())} in "
                f"training is another in inference: {inference.describe(name)} of shape "
                f"{list(spec.shape or ())}. Give each variable a name of its own."
            )


def _require_no_written_weight(program: Program) -> None:
    graph = program.graph
    in_loss = needed_for(program.nodes, [program.results[LOSS].node], controls=False)
    for name, writes in program.writes.items():
        if graph.variables[name].trainable and name in in_loss:
            raise InputError(
                f"{graph.describe(name)} is trainable, and {graph.describe(writes[0])} also writes "
                "it in every step. Make it with trainable=False, or remove that write."
            )


def _tell_of_optimizers(step: Step, frozen: Collection[str]) -> None:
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
