"""What one training step of a user's model runs."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.endpoints import likely_inputs
from graphkit.graphdef.model_graph import ModelGraph, VariableSpec
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.program import Program, runnable
from graphkit.imported.blueprint import LOSS, Blueprint
from graphkit.imported.modes import require_same_variables, warn_of_other_constants
from graphkit.notices import Notice, notify
from graphkit.weights.record import MODEL_ROLES
from graphkit.weights.roles import guess_role

_MOVING_AVERAGE = re.compile(r"AssignMovingAvg|AssignNewValue")


@dataclass(frozen=True)
class Step:
    """The plan of one training step: its program, its variables and the data fields it needs."""

    blueprint: Blueprint
    program: Program
    #: The variables to checkpoint: all that either mode uses, or that the model's Saver expects.
    variables: Mapping[str, VariableSpec]
    fields: list[str]
    used_in_inference: Collection[str] = ()


def plan_step(training: Blueprint, inference: Blueprint) -> Step:
    """Return the training step of a model, given its blueprints for both modes.

    The step runs UPDATE_OPS, and also moving-average updates that are missing from that collection.
    Raise InputError if the modes disagree about a variable, or if the model writes a trained
    weight.
    """
    graph = training.graph
    later = inference.programs
    used_later = {name: inference.graph.variables[name] for p in later for name in p.variables}
    updates = _runnable(training, graph.collection(tf.GraphKeys.UPDATE_OPS))
    program = training.training(updates)
    if strays := _runnable(
        training, _stray_updates(graph, never_updated_variables(program, used_later))
    ):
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
    require_same_variables(graph, inference.graph, used_later)
    for each in later:
        warn_of_other_constants(program, each)
    _require_no_written_weight(program)
    variables = {n: spec for n, spec in (used_later | own).items() if n not in graph.steps}
    fields = [
        *training.parameters,
        *training.fields_of(program),
        *(name for each in later for name in each.inputs),
    ]
    return Step(training, program, variables, list(dict.fromkeys(fields)), used_later.keys())


def _model_variables(graph: ModelGraph) -> set[str]:
    """Return the global variables' names, without optimiser slots and averages of weights."""
    view, names = graph.view, graph.collection(tf.GraphKeys.GLOBAL_VARIABLES)
    applies = [view.nodes[name] for ops in graph.optimizers.values() for name in ops]
    # Slots are direct inputs of these ops. A learning-rate variable arrives through a read op.
    slots = {p.node for node in applies for p in node.inputs[1:]}
    return {
        name
        for name in names
        if name not in slots
        and guess_role(name, graph.variables) in MODEL_ROLES
        and graph.variables[name].dtype != tf.string
    }


def _runnable(blueprint: Blueprint, names: list[str]) -> list[str]:
    """Return the ops among `names` that can run on the blueprint's inputs and constants alone."""
    if not names:
        return []
    return runnable(blueprint.graph, names, blueprint.inputs, blueprint.constants)


def never_updated_variables(program: Program, variables: Mapping[str, VariableSpec]) -> list[str]:
    """Return the names among `variables` that neither gradients nor the program's writes change."""
    changed = {*program.writes, *program.graph.steps}
    return [name for name, spec in variables.items() if not spec.trainable and name not in changed]


def fed_ops(graph: ModelGraph) -> set[str]:
    """Return the names of the ops that depend on a placeholder, a queue or an iterator."""
    return graph.view.descendants(node.name for node in likely_inputs(graph.view))


def data_writers(graph: ModelGraph) -> dict[str, list[str]]:
    """Map each variable to the ops that write a data-dependent value to it.

    Ops that only load a value from a placeholder or a checkpoint are left out.
    """
    found: dict[str, list[str]] = {}
    fed, view = fed_ops(graph), graph.view
    for name in filter(fed.__contains__, view.nodes):
        is_loader = any(
            view.nodes[p.node].op.startswith(("Placeholder", "Restore"))
            for p in view.nodes[name].inputs
        )
        for variable in () if is_loader else view.written_by(name):
            found.setdefault(variable, []).append(name)
    return found


def _stray_updates(graph: ModelGraph, variables: list[str]) -> list[str]:
    """Return the ops that update `variables` and should run although UPDATE_OPS lacks them.

    Those are moving averages, which `tf.keras` puts in no collection, and the train op's own
    writes.
    """
    if not variables:
        return []
    writers, trained = (
        data_writers(graph),
        graph.view.ancestors(graph.collection(tf.GraphKeys.TRAIN_OP)),
    )
    ops = [name for variable in variables for name in writers.get(variable, ())]
    return [name for name in ops if name in trained or _MOVING_AVERAGE.search(name)]


def _require_no_written_weight(program: Program) -> None:
    """Raise InputError if the program writes a trainable variable on which the loss depends."""
    graph = program.graph
    in_loss = needed_for(program.nodes, [program.results[LOSS].node], controls=False)
    for name, writes in program.writes.items():
        if graph.variables[name].trainable and name in in_loss:
            raise InputError(
                f"{graph.describe(name)} is trainable, and {graph.describe(writes[0])} also writes "
                "it in every step. Make it with trainable=False, or remove that write."
            )
