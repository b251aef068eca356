"""The facts that a run states before its first step."""

from graphkit.graph.build import TrainGraph
from graphkit.graph.feed import describe_batch
from graphkit.graph.groups import ParameterGroup
from graphkit.runs.checkpoints import Resumable
from graphkit.stage.names import is_saved_graph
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
    facts = {
        "data": splits.train.description,
        "validation": "none" if splits.val is None else splits.val.description,
        "devices": ", ".join([plan.placement.describe(), *(n for n, on in switches.items() if on)]),
        "batch": describe_batch(config),
        "groups": "\n".join(map(_describe_group, graph.model.groups)),
        "weights": weights,
    }
    return Started(config, plan.folder.path, resumable.record.step if resumable else 0, facts)


def _describe_group(entry: ParameterGroup) -> str:
    group = entry.group
    size = f"{group.name}: {entry.parameters:,} parameters"
    if group.frozen:
        return f"{size}, not trained"
    rate = entry.options.learning_rate * group.rate_multiplier
    own = f", with its own {', '.join(entry.own)}" if entry.own else ""
    return f"{size}, {entry.options.name} at {rate:.3g}{own}"
