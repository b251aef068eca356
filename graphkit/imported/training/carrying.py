"""Going on from another program's checkpoint: its optimiser's slots and its step."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.stored_values import stored_values
from graphkit.imported.options import ImportedConfig
from graphkit.imported.training.global_step import FIRST_STEP
from graphkit.notices import Notice, notify
from graphkit.weights.base import Weights
from graphkit.weights.reader import open_weights


def carried_values(
    graph: ModelGraph,
    config: ImportedConfig,
    own: Weights | None,
    model: Collection[str],
    slots: Collection[str],
) -> dict[str, np.ndarray]:
    """Return the values, by name, with which a new run goes on from where a checkpoint stopped.

    They are the stored `slots`, and the step as `FIRST_STEP`. The checkpoint is `--init-from`, or
    else a saved graph's `own` weights. One from `--init-from` counts only if it has all `slots` and
    all the variables of the `model`, whose values are then returned too, without averaging. Nothing
    goes on from a graphkit run, or if any weight starts afresh.
    """
    given = config.init.source not in (None, "none")
    source = open_weights(Path(str(config.init.source))) if given else own
    if source is None or source.record or config.init.exclude or not config.model.carry_over:
        return {}
    wanted = [name for name in (*slots, *(model if given else ())) if name in graph.variables]
    stored = stored_values(graph, wanted, source)
    values = {n: v for n, v in stored.items() if v.shape == graph.variables[n].shape}
    if given and len(values) < len(wanted):
        return {}
    if source.never_updated_averages():  # they start from the weights instead
        values = {n: v for n, v in values.items() if n not in graph.averages.followed}
    step = stored_step(graph, source)
    parts = ["optimiser's state"] if values.keys() & set(slots) else []
    if parts := [*parts, *([f"step, {step:,},"] if step else [])]:
        text = (
            f"The run goes on from the {' and the '.join(parts)} in {source.path}. "
            "--set model.carry_over=false takes only the weights."
        )
        notify(Notice(text, warning=False))
    return values | {FIRST_STEP: np.asarray(step, np.int64)}


def stored_step(graph: ModelGraph, weights: Weights) -> int:
    """Return the value in `weights` of the graph's global step, or 0 if either has none."""
    steps = stored_values(graph, sorted(graph.steps, key=lambda n: "global_step" not in n), weights)
    return int(next(iter(steps.values()), 0))
