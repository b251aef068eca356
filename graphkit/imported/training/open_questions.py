"""Refusing to train where the graph does not say what the author's program did.

Each error names the key that settles the question.
"""

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, name_some
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.recipe import tensor_name
from graphkit.imported.options import ImportedConfig
from graphkit.imported.training.overrides import WITHOUT_OWN
from graphkit.imported.training.step import Step, chosen_updates, frozen_in_keras
from graphkit.imported.training.turns import Turns
from graphkit.patterns import matching
from graphkit.weights.roles import guess_role

_SUMS = ("Add", "AddV2", "AddN", "Identity")


def require_known_optimisers(step: Step, config: ImportedConfig) -> None:
    """Raise InputError unless each of the model's optimisers has a known loss and gradients."""
    blueprint = step.blueprint
    graph, own = blueprint.graph, blueprint.own
    if own is None or config.model.own_optimizer is False:
        return
    if own.unexplained:
        raise InputError(
            f"The optimiser of {graph.label} at {graph.describe(own.unexplained[0])} takes "
            "gradients that are fed, kept in variables, or computed for other weights. To sum "
            f"gradients over batches there is --accumulate. {WITHOUT_OWN}"
        )
    if config.model.own_optimizer and not blueprint.turns:
        raise InputError(f"{graph.label} has no optimiser. Leave out model.own_optimizer.")
    for turn in () if step.replaces_loss else blueprint.turns:
        if any(each.loss is None for each in turn.passes):
            raise InputError(
                f"What the optimiser at {graph.describe(turn.descents[0])} minimises cannot be "
                f"told from {graph.label}. Name it as model.loss."
            )
    if not config.optimizer.turns:
        _require_no_spare_optimiser(step)
    if graph.code and len(blueprint.turns) == 1 and not config.model.loss:
        _require_no_added_term(step)


def _require_no_spare_optimiser(step: Step) -> None:
    """Raise InputError if the model has an optimiser that its loop may never have run."""
    graph, own, turns = step.blueprint.graph, step.blueprint.own, step.blueprint.turns
    assert own
    returned = [turn.name for turn in turns if own.is_returned(turn.descents[0])]
    aims = [{(each.loss, frozenset(each.gradients)) for each in turn.passes} for turn in turns]
    twins = [turn.name for turn, aim in zip(turns, aims, strict=True) if aims.count(aim) > 1]
    if 0 < len(returned) < len(turns):
        reason, likely = f"returns the op of only {name_some(returned)}", returned
    elif twins:
        reason, likely = f"{name_some(twins)} move the same weights by the same loss", twins[:1]
    else:
        return
    every = ", ".join(f"{t.name} at {graph.describe(t.descents[0])}" for t in turns)
    raise InputError(
        f"{graph.label} has the optimisers {every}, but {reason}. Say which of them run, as in "
        f"--set 'optimizer.turns=[{', '.join(likely)}]'."
    )


def _require_no_added_term(step: Step) -> None:
    """Raise InputError if a function returns its optimiser's loss plus a term of its own."""
    blueprint = step.blueprint
    graph, nodes = blueprint.graph, blueprint.graph.view.nodes
    minimised = {each.loss for each in blueprint.turns[0].passes}
    terms, pending = set[Port](), [blueprint.loss] if isinstance(blueprint.loss, Port) else []
    while pending:
        port = pending.pop()
        if port not in minimised and nodes[port.node].op in _SUMS:
            pending += nodes[port.node].inputs
        else:
            terms.add(port)
    added = needed_for(nodes, (port.node for port in terms - minimised), controls=False)
    if terms >= minimised and any(
        spec.trainable for n, spec in step.variables.items() if n in added
    ):
        raise InputError(
            f"{graph.label} returns as 'loss' what its optimiser minimises plus another term, at "
            f"{graph.describe(next(iter(terms - minimised)).node)}. To minimise that sum, add "
            "--set model.loss=loss. To only log it, return it under another key."
        )


def require_settled(step: Step, turns: Turns, config: ImportedConfig) -> None:
    """Raise InputError for a dropout level, a penalty or a write that the graph leaves open."""
    blueprint = step.blueprint
    graph, own = blueprint.graph, blueprint.own
    if own is None:
        return
    used = needed_for(
        graph.view.nodes, (name for name in step.program.nodes if name in graph.view.nodes)
    )
    if levels := [tensor_name(port) for port in blueprint.open_levels if port.node in used]:
        raise InputError(
            f"{graph.label} does not hold the dropout level that was fed to "
            f"{graph.describe(levels[0].rpartition(':')[0])}. Give it as in "
            f"--set 'model.training={{{', '.join(f'{name}: 0.5' for name in levels)}}}'."
        )
    is_open = config.model.penalties is None and not (blueprint.loss_is_whole or blueprint.turns)
    if is_open and (decay := [port.node for port in blueprint.unused_decay]):
        raise InputError(
            f"The collection '{tf.GraphKeys.LOSSES}' holds {graph.describe_some(decay)}, which "
            "looks like weight decay but is not part of the loss. Set model.penalties to true to "
            "add it, or to false to add no penalty."
        )
    if len(blueprint.turns) == 1 and turns.reads_step and own.stride is None:
        clock = min(own.clocks, default=None)
        if clock and not own.clocks & chosen_updates(graph, config).keys():
            raise InputError(
                f"{graph.label} reads {graph.describe(clock)}, but its optimiser does not count "
                "steps in it, so only the training loop knew its value. Say whether it counts "
                f"steps or stays as it is, with --set 'model.updates={{{clock}: true}}' or false. "
                "If it counted epochs, also give optimizer.learning_rate and optimizer.schedule."
            )
    _require_no_loose_write(step, turns, config)


def _require_no_loose_write(step: Step, turns: Turns, config: ImportedConfig) -> None:
    """Raise InputError if only an op that no step runs would change a variable that matters."""
    graph, own = step.blueprint.graph, step.blueprint.own
    assert own
    settled = {
        *step.frozen,
        *frozen_in_keras(step.blueprint),
        *matching(graph.variables, config.model.updates, "model.updates"),
    }
    rules = [plan.rule for plan in turns.plans.values() if plan.rule]
    programs = [plan.program for plan in turns.plans.values()]
    programs += [program for rule in rules for program in rule.programs]
    changed = {graph.writes[n] for program in programs for n in program.nodes if n in graph.writes}
    of_optimisers = {w for t in own.turns for w in t.writes}
    loose = [w for w in own.writes if w not in of_optimisers and graph.writes[w] not in settled]
    assigned = {graph.writes[write] for write in loose} - changed
    for rule in rules:
        read = (name for program in rule.programs for name in program.variables)
        rule.overrides.require_known([n for n in read if n in assigned and n in turns.slots])
    is_exact = graph.code is not None and graph.code.runs_only_returned
    run = {name for program in programs for name in program.nodes}
    for write in (
        w for w in loose if w not in run and w not in own.standalone and not own.is_optimisers(w)
    ):
        name = graph.writes[write]
        if name not in step.program.nodes and name not in step.used_in_inference:
            continue
        spec = step.variables.get(name)
        if spec and spec.trainable:
            # Copying other variables into a weight, as for an evaluation, is no part of training.
            value = needed_for(
                graph.view.nodes, [p.node for p in graph.view.nodes[write].inputs[1:]]
            )
            is_copy = graph.view.nodes[write].op in ("Assign", "AssignVariableOp")
            is_open = not is_exact and (name in value or write in own.from_data or not is_copy)
        else:
            # An Estimator runs only its `train_op`, so a statistic that it leaves out stays.
            is_open = spec is not None and name not in changed and not is_exact
        if is_open and not own.loads(write):
            raise InputError(
                f"{graph.describe(write)} writes {graph.describe(name)}, and only the training "
                "loop knew when. Say whether it runs in every step or never, with "
                f"--set 'model.updates={{{name}: true}}' or false."
            )
    stale = [
        name
        for name in step.used_in_inference
        if name not in step.program.nodes and name not in changed | settled
        if not graph.code and guess_role(name, graph.variables) == "statistic"
    ]
    if stale and not config.model.as_built:
        raise InputError(
            f"Inference uses {name_some(stale, 3)}, which nothing in {graph.label} updates while "
            "the weights move. Train in inference mode, by model.training; or if that is meant, "
            "name them in optimizer.freeze."
        )
