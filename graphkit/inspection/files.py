"""`inspect_file`: what a stored checkpoint, graph or model holds. Nothing in it is run."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphkit.errors import InputError
from graphkit.graphdef.endpoints import endpoint, likely_inputs, likely_outputs
from graphkit.graphdef.recipe import Recipe
from graphkit.graphdef.thawing import with_variables
from graphkit.inspection import checks
from graphkit.inspection.diff import diff_weights
from graphkit.inspection.foreign import ForeignGraph
from graphkit.inspection.keras_layers import with_keras_layers
from graphkit.inspection.report import Inspection, Variable
from graphkit.inspection.structure import describe_variables, graph_variables, with_graph
from graphkit.inspection.values import stored_variable_list
from graphkit.weights.base import Weights
from graphkit.weights.frozen import frozen_weights
from graphkit.weights.graphs import StoredGraph, graph_beside, read_graph
from graphkit.weights.hdf5 import KERAS_KIND, keras_config
from graphkit.weights.locate import open_located, saved_model_file
from graphkit.weights.reader import open_weights, stored_variables
from graphkit.weights.record import MODEL_ROLES


def inspect_file(
    path: str | Path,
    *,
    check: bool = False,
    diff: str | Path | None = None,
    best: bool = False,
    ema: bool = True,
    depth: int = 2,
) -> Inspection:
    """Describe a run folder, a checkpoint, a graph, a SavedModel, or weights in h5 or npz.

    `check` looks for faults in the graph. `best` takes a run's best checkpoint instead of its
    newest. `diff` names weights to compare with, totalled by scopes down to `depth`; with `ema`,
    moving averages stand in for the weights on both sides. At `depth` 1, `a/b/w` counts under `a`,
    and at 2 under `a/b`.
    """
    found, weights = open_located(Path(path), best, lambda found: (found, stored_variables(found)))
    if weights is None:
        alone = read_graph(saved_model_file(found) or found)
        graph: StoredGraph | None = alone
        weights = frozen_weights(alone)
        kind = alone.kind if weights is None else weights.kind
    else:
        graph, kind = graph_beside(weights), weights.kind
    source = str(found.parent.resolve() / found.name)
    variables = [] if weights is None else stored_variable_list(weights)
    facts = _facts(weights, graph)
    if graph:
        foreign = ForeignGraph(graph.meta, str(graph.path))
        variables = _with_declared(variables, foreign)
        inspection = _with_foreign(
            describe_variables(source, kind, facts, variables), foreign, check
        )
        if weights is not None and not weights.record:
            inspection = replace(inspection, config=_likely_config(graph, weights))
    else:
        inspection = describe_variables(source, kind, facts, variables)
    if kind == KERAS_KIND and (config := keras_config(found)):
        inspection = with_keras_layers(inspection, config)
    if diff is not None:
        other = open_weights(Path(diff)).model(ema)
        inspection = replace(
            inspection,
            diff=diff_weights(
                {v.name: v.shape for v in variables if v.role in MODEL_ROLES},
                None if weights is None else weights.model(ema),
                {name: entry.shape for name, entry in other.entries.items()},
                other,
                str(other.path),
                depth,
            ),
        )
    findings = [*checks.not_finite(variables), *inspection.findings]
    return replace(inspection, findings=findings, checked=check)


def _likely_config(graph: StoredGraph, weights: Weights) -> dict[str, Any] | None:
    """Guess the config under which a saved graph works as `--stage`; None if it is too damaged.

    The result is `{"model": ...}`, with whichever of `inputs`, `outputs`, `loss`, `training` and
    `inference` can be inferred.
    """
    with suppress(InputError, IndexError, KeyError, ValueError):
        return Recipe(with_variables(graph, weights)).as_config()
    return None


def _facts(weights: Weights | None, graph: StoredGraph | None) -> dict[str, str]:
    """Return `Inspection.facts` for a file: its stage, step, writer and so on, where known.

    The keys are "stage", "step", "best", "started from", "written by", "graph" and "tags", and the
    values are text for display.
    """
    facts = {}
    if weights is not None and (record := weights.record):
        facts["stage"] = f"{record.config.get('stage')}, preset {record.config.get('preset')}"
        facts["step"] = f"{record.step:,}"
        if record.best:
            facts["best"] = f"{record.best.value:.4g} at step {record.best.step:,}"
        if record.parent:
            facts["started from"] = record.parent
        facts["written by"] = f"graphkit {record.graphkit}"
    if graph:
        info = graph.meta.meta_info_def
        if weights is not None and graph.path != weights.path:
            facts["graph"] = graph.path.name
        if info.tensorflow_version:
            facts["written by"] = f"TensorFlow {info.tensorflow_version}"
        if info.tags:
            facts["tags"] = ", ".join(info.tags)
    return facts


def _with_declared(stored: list[Variable], graph: ForeignGraph) -> list[Variable]:
    """Return the `stored` variables with their devices in `graph`, or if none, the graph's own."""
    declared = {v.name: v for v in graph_variables(graph.view, graph.roles())}
    if not stored:
        return list(declared.values())
    return [replace(v, device=declared[v.name].device) if v.name in declared else v for v in stored]


def _with_foreign(inspection: Inspection, graph: ForeignGraph, check: bool) -> Inspection:
    """Return `inspection` with a stored graph's counts, inputs, outputs and findings added.

    Missing inputs and unknown ops are always reported; other faults only with `check`.
    """
    view = graph.view
    findings = [*checks.missing_inputs(view), *checks.unknown_ops(view)]
    return replace(
        with_graph(inspection, view, [(graph.step or view.nodes, 1)]),
        findings=findings + (graph.faults() if check else []),
        inputs=[endpoint(view, node) for node in likely_inputs(view)],
        outputs=[endpoint(view, node) for node in likely_outputs(view)],
        signatures=graph.signatures() or None,
        losses=graph.collection("losses") or None,
        summaries=graph.summaries(),
    )
