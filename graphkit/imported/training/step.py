"""What one training step of a user's model runs."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.endpoints import likely_inputs
from graphkit.graphdef.model_graph import ModelGraph, VariableSpec
from graphkit.graphdef.optimizer_settings import OptimizerSettings
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.program import Program, runnable
from graphkit.imported.blueprint import LOSS, Blueprint
from graphkit.imported.modes import require_same_constants, require_same_variables
from graphkit.imported.options import ImportedConfig
from graphkit.notices import Notice, notify
from graphkit.patterns import matching
from graphkit.weights.record import MODEL_ROLES
from graphkit.weights.roles import guess_role

_MOVING_AVERAGE = re.compile(r"AssignMovingAvg|AssignNewValue")


@dataclass(frozen=True)
class Step:
    """The plan of one training step: its program, its variables and the data fields it needs."""

    blueprint: Blueprint
    #: The losses of all turns and the metrics, with all of `updates`.
    program: Program
    #: The variables to checkpoint: all that either mode uses, or that the model's Saver expects.
    #: Those that no gradient is to move are not trainable here.
    variables: Mapping[str, VariableSpec]
    fields: list[str]
    used_in_inference: Collection[str]
    #: The forward pass's writes that no optimiser's op runs, but that a step is to run.
    updates: Sequence[str]
    #: Such writes that are to weights, and so run after each update of their weight.
    afterwards: Sequence[str]
    #: The variables that `optimizer.freeze` matches.
    frozen: Collection[str]
    #: Whether the blueprint's loss is minimised in place of what its one optimiser minimised.
    replaces_loss: bool
    #: How much the model's global step grows in each of the run's steps.
    stride: int
    #: Whether the model's averages of weights take their place after training.
    uses_averages: bool


def plan_step(training: Blueprint, inference: Blueprint, config: ImportedConfig) -> Step:
    """Return the training step of a model, given its blueprints for both modes.

    The step runs UPDATE_OPS, and also moving-average updates that are missing from that collection.
    Raise InputError if the modes disagree about a variable, or if the model writes a trained
    weight.
    """
    graph, turns = training.graph, training.turns
    later = inference.programs
    used_later = {name: inference.graph.variables[name] for p in later for name in p.variables}
    replaces_loss = _replaces_loss(training, config)
    results = training.loss_results | training.metric_results
    if not replaces_loss:
        losses = (each.loss for turn in turns for each in turn.passes if each.loss)
        results |= {f"{LOSS}/{index}": loss for index, loss in enumerate(losses)}
    attached = _runnable(training, [write for turn in turns for write in turn.statistics])
    updates = _runnable(training, _listed_updates(training, config))
    # A write to a weight follows the update, unless UPDATE_OPS puts it in the forward pass.
    in_forward = graph.view.ancestors(graph.collection(tf.GraphKeys.UPDATE_OPS))
    afterwards = [
        write
        for write in updates
        if write not in in_forward
        and _is_trained(training, graph.writes[write], graph.variables[graph.writes[write]])
    ]
    updates = [write for write in updates if write not in afterwards]
    program = training.program(results, [*attached, *updates])
    never = [
        n
        for n in never_updated_variables(program, used_later)
        if n not in frozen_in_keras(training)
    ]
    is_exact = graph.code and graph.code.runs_only_returned
    if strays := [] if is_exact else _runnable(training, _stray_updates(training, never)):
        updates += strays
        before, program = program, training.program(results, [*attached, *updates])
        if adopted := [name for name in program.writes if name not in before.writes]:
            text = (
                f"The updates of {graph.describe_some(adopted)} are not in UPDATE_OPS, but are run."
            )
            notify(Notice(text, warning=False))
    listed = _model_variables(graph) if graph.code else ()
    state = _optimiser_state(training).difference(program.nodes, used_later)
    own = {
        name: spec
        for name, spec in graph.variables.items()
        if (spec.trainable or name in program.nodes or name in listed) and name not in state
    }
    require_same_variables(graph, inference.graph, used_later)
    if config.model.conventions > 1 and not config.model.mode_constants:
        for each in later:
            require_same_constants(program, each)
    variables = {n: spec for n, spec in (used_later | own).items() if n not in graph.steps}
    variables = {n: replace(s, trainable=_is_trained(training, n, s)) for n, s in variables.items()}
    _require_no_written_weight(program, variables)
    fields = [
        *training.parameters,
        *training.fields_of(program),
        *(name for each in later for name in each.inputs),
        *inference.parameters,
        *(inference.totals.inputs if inference.streaming else ()),
    ]
    return Step(
        training,
        program,
        variables,
        list(dict.fromkeys(fields)),
        used_later.keys(),
        updates,
        afterwards,
        set(matching(variables, config.optimizer.freeze, "optimizer.freeze")),
        replaces_loss,
        _stride(training, config),
        not (inference.graph.code and inference.graph.code.ignores_averages),
    )


def _stride(training: Blueprint, config: ImportedConfig) -> int:
    """Return how much the model's step grows in a training step: as the user or the graph says."""
    if not (own := training.own):
        return 1
    chosen = chosen_updates(training.graph, config)
    if counts := [chosen[name] for name in own.clocks if name in chosen]:
        return int(any(counts))
    return (own.stride or 1) if len(training.turns) == 1 else 1


def chosen_updates(graph: ModelGraph, config: ImportedConfig) -> dict[str, bool]:
    """Return `model.updates` by variable name, in place of patterns."""
    return {
        name: runs
        for pattern, runs in config.model.updates.items()
        for name in matching(graph.variables, [pattern], "model.updates")
    }


def _replaces_loss(training: Blueprint, config: ImportedConfig) -> bool:
    """Return whether the user's settings give the one optimiser another loss than its own."""
    if len(training.turns) != 1:
        return False
    passes = training.turns[0].passes
    is_own = len(passes) == 1 and (training.loss_is_whole or training.loss == passes[0].loss)
    return bool(training.penalties and config.model.penalties) or (
        bool(config.model.loss) and not (is_own and not training.graph.code)
    )


def _is_trained(training: Blueprint, name: str, spec: VariableSpec) -> bool:
    """Return whether a variable gets gradients, from the model's optimisers or as a weight."""
    if training.turns:
        return any(name in each.gradients for turn in training.turns for each in turn.passes)
    return spec.trainable and name not in frozen_in_keras(training)


def frozen_in_keras(training: Blueprint) -> Collection[str]:
    """Return the weights and statistics of the Keras layers that have `trainable = False`."""
    return training.graph.code.frozen_in_keras if training.own and training.graph.code else ()


def _optimiser_state(training: Blueprint) -> set[str]:
    """Return the variables of the graph's optimisers and weight averages, and perhaps more.

    The rest are those that the forward pass or inference uses.
    """
    if not (own := training.own):
        return set()
    graph = training.graph
    used = {name for turn in own.turns for name in OptimizerSettings(own, turn).ops}
    weights = {name for turn in own.turns for each in turn.passes for name in each.gradients}
    used |= {*graph.code.keras_optimizer_variables} if graph.code else set()
    return (
        (used & graph.variables.keys() | own.averaged.keys()) - weights - {*own.averaged.values()}
    )


def _listed_updates(training: Blueprint, config: ImportedConfig) -> list[str]:
    """Return the ops that the model or the user lists to be run, and that no turn has taken.

    Those are UPDATE_OPS, the ops that the function returns, and the writes that `model.updates`
    asks for.
    """
    graph, own = training.graph, training.own
    listed = graph.collection(tf.GraphKeys.UPDATE_OPS)
    if own is None:
        return listed
    if graph.code and graph.code.runs_only_returned:
        listed = []
    ends = graph.view.ancestors(
        [*listed, *(graph.code.returned_ops.values() if graph.code else ())]
    )
    wanted = chosen_updates(graph, config)
    taken = {write for turn in training.turns for write in turn.writes}
    taken |= {w for t in own.turns for w in (*t.descents, *t.companions)}
    totals = {*graph.collection(tf.GraphKeys.METRIC_VARIABLES), *own.clocks}
    return [
        write
        for write in own.writes
        if write not in taken
        and not own.is_optimisers(write)
        and write not in own.standalone
        and graph.writes[write] not in totals
        if wanted.get(graph.writes[write], write in ends)
        and (write in ends or not own.loads(write))
    ]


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


def _data_writers(graph: ModelGraph) -> dict[str, list[str]]:
    """Map each variable to the ops that write a data-dependent value to it.

    Ops that only load a value from a placeholder or a checkpoint are left out.
    """
    found: dict[str, list[str]] = {}
    view = graph.view
    fed = view.descendants(node.name for node in likely_inputs(view))
    for name in filter(fed.__contains__, view.nodes):
        is_loader = any(
            view.nodes[p.node].op.startswith(("Placeholder", "Restore"))
            for p in view.nodes[name].inputs
        )
        for variable in () if is_loader else view.written_by(name):
            found.setdefault(variable, []).append(name)
    return found


def _stray_updates(training: Blueprint, variables: list[str]) -> list[str]:
    """Return the ops that update `variables` and should run although UPDATE_OPS lacks them.

    Those are moving averages, which `tf.keras` puts in no collection, and the train op's own
    writes.
    """
    if not variables:
        return []
    graph = training.graph
    writers, trained = (
        _data_writers(graph),
        graph.view.ancestors(graph.collection(tf.GraphKeys.TRAIN_OP)),
    )
    ops = [name for variable in variables for name in writers.get(variable, ())]
    return [name for name in ops if name in trained or _MOVING_AVERAGE.search(name)]


def _require_no_written_weight(program: Program, variables: Mapping[str, VariableSpec]) -> None:
    """Raise InputError if the program writes a trainable variable on which the loss depends."""
    graph = program.graph
    in_loss = needed_for(program.nodes, [program.results[LOSS].node], controls=False)
    for name, writes in program.writes.items():
        if variables[name].trainable and name in in_loss:
            raise InputError(
                f"{graph.describe(name)} is trainable, and {graph.describe(writes[0])} also writes "
                "it in every step. Make it with trainable=False, or remove that write."
            )
