"""The facts that a run states before its first step."""

from itertools import groupby

from graphkit.graph.build import TrainGraph
from graphkit.graph.feed import describe_batch
from graphkit.graph.groups import ParameterGroup
from graphkit.runs.checkpoints import Resumable
from graphkit.stage.names import is_saved_graph
from graphkit.stage.turns import rule_of
from graphkit.training.events import Started
from graphkit.training.plan import Plan
from graphkit.training.warm_start import WarmStart


def start_event(
    plan: Plan, graph: TrainGraph, resumable: Resumable | None, warm_start: WarmStart | None
) -> Started:
    """Return the `Started` event, which describes the data, devices, batch, groups and weights.

    `resumable` is the checkpoint that the run resumes from, and `warm_start` the weights that a new
    run loads. Each is None if there is none.
    """
    config, splits = plan.config, plan.splits
    weights = f"random, from seed {config.seed}"
    if is_saved_graph(config.stage):
        weights = f"those of {config.stage}"
    if resumable:
        weights = f"resumed from {resumable.weights.path}"
    elif warm_start:
        weights = warm_start.describe()
    options = config.devices
    switches = {"recompute": options.recompute, "XLA": options.xla}
    switches["mixed precision"] = options.precision == "mixed"
    switches["deterministic"] = options.deterministic
    switches["each task loads its own share"] = graph.placement.workers_read
    rules = {turn.name: rule for turn in graph.plan.turns if (rule := rule_of(turn))}
    facts = {
        "data": splits.train.description,
        "validation": "none" if splits.val is None else splits.val.description,
        "devices": ", ".join([plan.placement.describe(), *(n for n, on in switches.items() if on)]),
        "batch": describe_batch(config),
        "groups": "\n".join(_describe_group(entry, bool(rules)) for entry in graph.model.groups),
    }
    if len(graph.plan.moves) > 1:
        runs = [
            (turn, len(list(moves)))
            for turn, moves in groupby(move.turn for move in graph.plan.moves)
        ]
        facts["turns"] = ", then ".join(
            graph.plan.turns[turn].name + (f" {count} times" if count > 1 else "")
            for turn, count in runs
        )
    if rules:
        facts["optimiser"] = "\n".join(
            f"{name}: {rule.description}" if len(rules) > 1 else rule.description
            for name, rule in rules.items()
        )
    facts["weights"] = weights
    return Started(config, plan.folder.path, resumable.record.step if resumable else 0, facts)


def _describe_group(entry: ParameterGroup, has_rule: bool) -> str:
    """Return a group's size, and its optimiser unless the model `has_rule`s of its own."""
    group = entry.group
    size = f"{group.name}: {entry.parameters:,} parameters"
    if group.frozen:
        return f"{size}, not trained"
    if has_rule:
        return size + (
            f", at {group.rate_multiplier:g} times the rate" if group.rate_multiplier != 1 else ""
        )
    rate = entry.options.learning_rate * group.rate_multiplier
    own = f", with its own {', '.join(entry.own)}" if entry.own else ""
    return f"{size}, {entry.options.name} at {rate:.3g}{own}"
