"""The turns of a user's model: what each one's towers compute, and the rule that updates it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError
from graphkit.graphdef.batch_sums import summed_terms
from graphkit.graphdef.model_graph import VariableSpec
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.optimizer_settings import OptimizerSettings
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.own_training import OwnTurn
from graphkit.graphdef.program import Program, runnable
from graphkit.graphdef.replaying import NEXT_STEP, STEP
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.options import ImportedConfig
from graphkit.imported.training.rule import PASS, ModelRule
from graphkit.imported.training.step import Step
from graphkit.patterns import matching
from graphkit.stage.turns import RuledTurn, plan_round

#: The prefix of the results that are sums over the batch, within a loss that is minimised.
SUMMED = "summed/"


@dataclass(frozen=True)
class TurnPlan:
    """One turn. `program` gives the results that its `rule` names, and its share of the others."""

    turn: RuledTurn
    program: Program
    rule: ModelRule | None
    #: The number of the backward pass whose loss is the one to log as `loss`, if it is one's.
    shown_pass: int | None = None


@dataclass(frozen=True)
class Turns:
    """All turns of a model by name, whether `optimizer.turns` takes them or not."""

    names: Sequence[str]
    #: The plans of those that are taken.
    plans: Mapping[str, TurnPlan]
    #: The variables that only the rules use, and the model's own that they write without gradients.
    slots: Mapping[str, VariableSpec]
    also_written: Sequence[str]
    reads_step: bool
    #: Whether one `Session.run` took all turns, so that they saw the same random numbers.
    share_noise: bool

    def adjusted(self, state: Arrays, is_fresh: bool) -> dict[str, np.ndarray]:
        """Return those of the slots' first values, `state` by name, that the user's keys change.

        `is_fresh` says that they come from the initialisers, and not from a checkpoint.
        """
        rules = (plan.rule for plan in self.plans.values() if plan.rule)
        return {n: v for rule in rules for n, v in rule.overrides.adjusted(state, is_fresh).items()}

    def unused_keys(self) -> dict[str, str]:
        """Return the user's dotted keys that none of the optimisers has, each with the reason."""
        own = [
            plan.rule.overrides for plan in self.plans.values() if plan.rule and plan.rule.passes
        ]
        unused = set.intersection(*(each.unused_keys() for each in own)) if own else set()
        return {f"optimizer.{key}": "the optimiser has no such setting" for key in sorted(unused)}


def may_sum(blueprint: Blueprint) -> bool:
    """Return whether a loss of the model's optimisers might be a sum over the batch.

    This spares most models the further trace that tells.
    """
    graph, own = blueprint.graph, blueprint.own
    losses = (each.loss for turn in blueprint.turns for each in turn.passes if each.loss)
    return bool(own) and any(
        summed_terms(graph, loss, own.from_data, False) for loss in losses if own
    )


def plan_turns(step: Step, config: ImportedConfig, open_ended: Blueprint | None) -> Turns:
    """Divide a step among the model's own optimisers, or give it one turn with the config's.

    `open_ended` is the training blueprint for batches of any size, in which sums over the batch can
    be recognised; None if there is none, or if the batch is not divided.
    """
    blueprint = step.blueprint
    graph, names = blueprint.graph, [turn.name for turn in blueprint.turns]
    if names:
        taken = plan_round(list(map(RuledTurn, names)), config.optimizer.turns).turns
        turns = [blueprint.turns[names.index(turn.name)] for turn in taken]
        plans = _own_turns(step, turns, config, open_ended)
    else:
        plans, names = [_plain_turn(step, config)], ["all"]
    programs = [program for plan in plans if plan.rule for program in plan.rule.programs]
    used = {name: graph.variables[name] for program in programs for name in program.variables}
    written = {graph.writes[n] for program in programs for n in program.nodes if n in graph.writes}
    reads_step = any({STEP, NEXT_STEP}.intersection(program.inputs) for program in programs)
    own, firsts = blueprint.own, [turn.descents[0] for turn in blueprint.turns]
    is_chained = own is not None and all(own.follows(b, a) for a, b in pairwise(firsts))
    return Turns(
        names,
        {plan.turn.name: plan for plan in plans},
        {name: spec for name, spec in used.items() if name not in step.variables},
        [name for name, spec in step.variables.items() if name in written and not spec.trainable],
        reads_step
        or not graph.steps.isdisjoint([*step.program.variables, *step.used_in_inference]),
        is_chained,
    )


def _plain_turn(step: Step, config: ImportedConfig) -> TurnPlan:
    """Return the turn of the config's optimiser, with the model's constraints and averages."""
    blueprint, rule = step.blueprint, None
    code = blueprint.graph.code
    if blueprint.own:
        afterwards = [
            *step.afterwards,
            *blueprint.own.standalone,
            *(code.constraints if code else ()),
        ]
        if afterwards := _wanted(step, afterwards, config):
            turn = OwnTurn([], [], afterwards=afterwards)
            rule = ModelRule(blueprint, turn, config, step.frozen, one_loss=True)
    return TurnPlan(RuledTurn("all", rule=rule), step.program, rule)


def _own_turns(
    step: Step, turns: Sequence[OwnTurn], config: ImportedConfig, open_ended: Blueprint | None
) -> list[TurnPlan]:
    """Return the plan of each of `turns`. A metric or loose update goes where it costs least."""
    blueprint = step.blueprint
    graph, nodes = blueprint.graph, blueprint.graph.view.nodes
    if len(turns) > 1 and isinstance(blueprint.loss, str):
        raise InputError(
            f"{graph.label} has {len(turns)} optimisers, so model.loss={blueprint.loss} cannot be "
            "what they minimise. Choose one in optimizer.turns, or add "
            "--set model.own_optimizer=false."
        )
    losses = [[each.loss for each in turn.passes if each.loss] for turn in turns]
    computed = [needed_for(nodes, (loss.node for loss in own)).keys() for own in losses]

    def cheapest(op: str) -> int:
        needed = needed_for(nodes, [op]).keys() if len(turns) > 1 else set()
        return min(range(len(turns)), key=lambda index: len(needed - computed[index]))

    metrics = {name: cheapest(port.node) for name, port in blueprint.metric_results.items()}
    loose = {op: cheapest(op) for op in step.updates}
    shown = blueprint.loss_results
    plans = []
    for index, turn in enumerate(turns):
        moved = {graph.writes[descent] for descent in turn.descents}
        asked = [write for write in step.afterwards if graph.writes[write] in moved]
        turn = replace(turn, afterwards=_wanted(step, [*turn.afterwards, *asked], config))
        rule = ModelRule(blueprint, turn, config, step.frozen, step.replaces_loss)
        results = {n: port for n, port in blueprint.metric_results.items() if metrics[n] == index}
        results |= rule.measured_ports
        shown_pass = None
        if step.replaces_loss:
            results |= shown
        else:
            results |= {f"{PASS}{number}": loss for number, loss in enumerate(losses[index])}
            if open_ended:
                results |= _sums(open_ended, blueprint, turn)
            if _is_a_minimised_loss(blueprint, turns):
                same = [
                    _plain(blueprint, loss) == _plain(blueprint, blueprint.loss)
                    for loss in losses[index]
                ]
                shown_pass = same.index(True) if any(same) else None
            elif cheapest(next(iter(shown.values())).node) == index:
                results |= shown
        updates = [op for op in loose if loose[op] == index]
        updates += runnable(graph, turn.statistics, blueprint.inputs, blueprint.constants)
        program = blueprint.program(results, updates)
        plans.append(TurnPlan(RuledTurn(turn.name, rule=rule), program, rule, shown_pass))
    return plans


def _is_a_minimised_loss(blueprint: Blueprint, turns: Sequence[OwnTurn]) -> bool:
    own = (_plain(blueprint, each.loss) for turn in turns for each in turn.passes)
    return not blueprint.penalties and _plain(blueprint, blueprint.loss) in own


def _plain(blueprint: Blueprint, loss: Port | str | None) -> Port | str | None:
    """Return a loss without the identities by which scripts name it."""
    while (
        isinstance(loss, Port) and (node := blueprint.graph.view.nodes[loss.node]).op == "Identity"
    ):
        loss = node.inputs[0]
    return loss


def _sums(open_ended: Blueprint, blueprint: Blueprint, turn: OwnTurn) -> dict[str, Port]:
    """Return the sums over the batch in the losses of `turn`, as `SUMMED`PASS/NUMBER results."""
    twin = next((other for other in open_ended.turns if other.name == turn.name), None)
    if not (twin and open_ended.own and len(twin.passes) == len(turn.passes)):
        return {}
    update = OptimizerSettings(open_ended.own, twin)
    if (update.ops.keys() - update.behind_gradients) & open_ended.own.from_data:
        return {}  # the update divides the gradients by a count of its own
    return {
        f"{SUMMED}{number}/{index}": Port(name)
        for number, each in enumerate(twin.passes)
        if each.loss
        for index, name in enumerate(
            summed_terms(open_ended.graph, each.loss, open_ended.own.from_data)
        )
        if name in blueprint.graph.view.nodes
    }


def _wanted(step: Step, writes: Sequence[str], config: ImportedConfig) -> list[str]:
    """Return the constraints and averages among `writes` that `model.updates` does not turn off."""
    graph = step.blueprint.graph
    patterns = [pattern for pattern, runs in config.model.updates.items() if not runs]
    unwanted = set(matching(graph.variables, patterns, "model.updates"))
    # A constraint is not applied to a weight that does not train.
    still = {n for n, s in step.variables.items() if not s.trainable and not step.blueprint.turns}
    return [write for write in writes if graph.writes[write] not in unwanted | still]
