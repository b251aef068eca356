"""The turns of a user's model: what each one's towers compute, and the rule that updates it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError
from graphkit.graphdef.model_graph import VariableSpec
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.ordering import needed_for
from graphkit.graphdef.own_training import OwnTurn
from graphkit.graphdef.program import Program, runnable
from graphkit.graphdef.replaying import NEXT_STEP, STEP
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.options import ImportedConfig
from graphkit.imported.training.rule import PASS, ModelRule
from graphkit.imported.training.step import Step
from graphkit.imported.training.whole_batch import WholeBatch
from graphkit.patterns import matching
from graphkit.stage.turns import RuledTurn, plan_round
from graphkit.weights.record import AVERAGE_SUFFIX

#: The prefix of the results that are terms of a loss that is minimised.
TERM = "term/"


@dataclass(frozen=True)
class TurnPlan:
    """One turn. `program` gives the results that its `rule` names, and its share of the others."""

    name: str
    program: Program
    rule: ModelRule | None
    #: The number of the backward pass whose loss is the one to log as `loss`, if it is one's.
    shown_pass: int | None = None
    #: The factor that scales each result `TERM`PASS/NUMBER from a share to the whole batch.
    term_factors: Mapping[str, float] = field(default_factory=dict)

    @property
    def turn(self) -> RuledTurn:
        """The turn as the engine takes it."""
        return RuledTurn(self.name, rule=self.rule)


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
    #: The name in checkpoints of each of `slots`. Averages get the usual one, whatever theirs is.
    stored_as: Mapping[str, str]
    #: Whether one `Session.run` took all turns, so that they saw the same random numbers.
    share_noise: bool

    def adjusted(self, state: Arrays, is_fresh: bool) -> dict[str, np.ndarray]:
        """Return those of the slots' first values, `state` by name, that the user's keys change.

        `is_fresh` says that they come from the initialisers, and not from a checkpoint.
        """
        rules = (plan.rule for plan in self.plans.values() if plan.rule)
        return {n: v for rule in rules for n, v in rule.overrides.adjusted(state, is_fresh).items()}

    def as_stored(self, values: Arrays) -> Arrays:
        """Return `values`, which are keyed by the graph's names, under those in checkpoints."""
        return {self.stored_as.get(name, name): value for name, value in values.items()}

    def unused_keys(self) -> dict[str, str]:
        """Return the user's dotted keys that none of the optimisers has, each with the reason."""
        own = [
            plan.rule.overrides for plan in self.plans.values() if plan.rule and plan.rule.passes
        ]
        unused = set.intersection(*(each.unused_keys() for each in own)) if own else set()
        return {f"optimizer.{key}": "the optimiser has no such setting" for key in sorted(unused)}


def plan_turns(step: Step, config: ImportedConfig, whole: WholeBatch | None) -> Turns:
    """Divide a step among the model's own optimisers, or give it one turn with the config's.

    `whole` is None if the batch is not divided, or if the model takes only a tower's share of it.
    """
    blueprint = step.blueprint
    graph, names = blueprint.graph, [turn.name for turn in blueprint.turns]
    if names:
        taken = plan_round(list(map(RuledTurn, names)), config.optimizer.turns).turns
        turns = [blueprint.turns[names.index(turn.name)] for turn in taken]
        plans = _own_turns(step, turns, config, whole)
    else:
        plans, names = [_plain_turn(step, config)], ["all"]
    programs = [program for plan in plans if plan.rule for program in plan.rule.programs]
    used = {name: graph.variables[name] for program in programs for name in program.variables}
    written = {graph.writes[n] for program in programs for n in program.nodes if n in graph.writes}
    reads_step = any({STEP, NEXT_STEP}.intersection(program.inputs) for program in programs)
    own, firsts = blueprint.own, [turn.descents[0] for turn in blueprint.turns]
    is_chained = own is not None and all(own.follows(b, a) for a, b in pairwise(firsts))
    slots = {name: spec for name, spec in used.items() if name not in step.variables}
    averaged = own.averaged if own and step.uses_averages else {}
    # Of several averages of one weight, the first takes the usual name, unless another has it.
    usual = {averaged[n] + AVERAGE_SUFFIX: n for n in reversed(slots) if n in averaged}
    renamed = {own_name: name for name, own_name in usual.items() if name not in used}
    return Turns(
        names,
        {plan.name: plan for plan in plans},
        slots,
        [name for name, spec in step.variables.items() if name in written and not spec.trainable],
        reads_step
        or not graph.steps.isdisjoint([*step.program.variables, *step.used_in_inference]),
        {name: renamed.get(name, name) for name in slots},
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
            rule = ModelRule(blueprint, turn, config, step.frozen, True, step.stride)
    return TurnPlan("all", step.program, rule)


def _own_turns(
    step: Step, turns: Sequence[OwnTurn], config: ImportedConfig, whole: WholeBatch | None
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
        rule = ModelRule(blueprint, turn, config, step.frozen, step.replaces_loss, step.stride)
        results = {n: port for n, port in blueprint.metric_results.items() if metrics[n] == index}
        results |= rule.measured_ports
        shown_pass, factors = None, dict[str, float]()
        if step.replaces_loss:
            results |= shown
        else:
            results |= {f"{PASS}{number}": loss for number, loss in enumerate(losses[index])}
            if whole:
                terms, factors = _scaled_terms(whole, blueprint, losses[index], rule)
                results |= terms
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
        plans.append(TurnPlan(turn.name, program, rule, shown_pass, factors))
    return plans


def _scaled_terms(
    whole: WholeBatch, share: Blueprint, losses: Sequence[Port], rule: ModelRule
) -> tuple[dict[str, Port], dict[str, float]]:
    """Return the terms of the `losses` that `rule` minimises, and their factors, by result name."""
    terms, factors = {}, {}
    for number, loss in enumerate(losses):
        found = whole.terms(share, loss, rule.overrides.settings)
        for place, (term, factor) in enumerate(found.items()):
            name = f"{TERM}{number}/{place}"
            terms[name], factors[name] = term, factor
    return terms, factors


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


def _wanted(step: Step, writes: Sequence[str], config: ImportedConfig) -> list[str]:
    """Return the constraints and averages among `writes` that `model.updates` does not turn off."""
    graph = step.blueprint.graph
    patterns = [pattern for pattern, runs in config.model.updates.items() if not runs]
    unwanted = set(matching(graph.variables, patterns, "model.updates"))
    # A constraint is not applied to a weight that does not train.
    still = {n for n, s in step.variables.items() if not s.trainable and not step.blueprint.turns}
    return [write for write in writes if graph.writes[write] not in unwanted | still]
