"""`inspect_stage`: the graph that `train` would run, described without its data or devices."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.config import Config, with_settings
from graphkit.config.limit_checks import require_trainable
from graphkit.devices.placement import Placement
from graphkit.formats.outputs import Outputs
from graphkit.graph.build import TrainGraph, build_graph
from graphkit.graph.feed import describe_batch, prefetched_bytes
from graphkit.graph.towers import UnsharedVariablesError
from graphkit.graphdef.nodes import GraphView
from graphkit.graphdef.tensors import Endpoint
from graphkit.inspection import checks
from graphkit.inspection.comparison import compare_updates
from graphkit.inspection.diff import diff_weights
from graphkit.inspection.memory import estimate_memory
from graphkit.inspection.report import Diff, Finding, Inspection, Scaling
from graphkit.inspection.scaling import estimate_scaling
from graphkit.inspection.structure import describe_variables, graph_variables, with_graph
from graphkit.inspection.traffic import Runs
from graphkit.notices import collected, notify
from graphkit.stage.base import Stage
from graphkit.stage.names import short_name
from graphkit.stage.settings import Settings, StageName, fit_to_data, make_stage, require_data
from graphkit.weights.reader import open_weights
from graphkit.weights.record import MODEL_ROLES


def inspect_stage(
    stage: StageName,
    settings: Settings | None = None,
    *,
    check: bool = False,
    diff: str | Path | None = None,
    depth: int = 2,
    meta_graph: str | Path | None = None,
) -> Inspection:
    """Describe a stage's training graph. No GPU, cluster or port is needed or touched.

    `stage` is a name, a path or a `Stage` class, and `settings` of None means its defaults. `check`
    looks for faults, and runs one update on CPU devices. `diff` is the path of weights to line up
    with the stage's variables, totalled by their first `depth` scopes. `meta_graph` is a file to
    write the graph to.
    """
    config = (settings or Settings()).resolve(stage)
    require_trainable(config)
    require_data(config)
    loaded = fit_to_data(config) if config.data.paths else make_stage(config)
    try:
        with collected() as build_notices:
            graph, duplicated = build_graph(loaded, _placement(config)), []
    except UnsharedVariablesError as error:
        if not check:
            raise
        loaded, duplicated = _with_one_tower(loaded), checks.duplicated(error.names)
        graph = build_graph(loaded, Placement(loaded.config.devices))

    for notice in build_notices:
        if not (check and notice.fault):
            notify(notice)
    graph_def = graph.graph.as_graph_def(add_shapes=True)
    if meta_graph is not None:
        Outputs(flag="--meta-graph").write(Path(meta_graph), _meta_graph(graph, graph_def))
    view = GraphView(graph_def)
    runs = _runs(graph, view, loaded.config.train.accumulate)
    inspection = _describe(loaded, graph, view, runs)
    if diff is not None:
        inspection = replace(inspection, diff=_diff(inspection, loaded, Path(diff), depth))
    if not check:
        return inspection
    findings = [*duplicated, *_structural_faults(graph, view, runs)]
    findings += [
        Finding("model_fault", "fault", notice.text) for notice in build_notices if notice.fault
    ]
    comparison = None
    if not duplicated:
        too_large = _too_large_to_run(inspection, loaded.config.train.accumulate)
        with collected() as again:  # the graph is built several times more
            comparison, found = (None, too_large) if too_large else compare_updates(loaded)
        for notice in again:
            if notice not in build_notices:
                notify(notice)
        findings += found
    return replace(inspection, findings=findings, comparison=comparison, checked=True)


def _placement(config: Config) -> Placement:
    """Return the placement to inspect: the GPUs requested, even if absent, or else `train`'s."""
    options = config.devices
    placement = Placement(options) if options.gpus else Placement.on_this_machine(options)
    return replace(placement, workers_read=config.input.on_workers and options.task_count > 1)


def _with_one_tower(stage: Stage[Any, Any]) -> Stage[Any, Any]:
    """Return `stage` on one tower, which builds even if its towers would not share variables."""
    config = stage.config
    settings = {
        "devices.gpus" if config.devices.gpus else "devices.towers": 1,
        "devices.workers": (),
        "devices.parameter_tasks": 1,
        "train.batch_size": config.tower_batch_size,
    }
    return make_stage(with_settings(config, settings))


def _runs(graph: TrainGraph, view: GraphView, accumulate: int) -> Runs:
    """Return the ops of each `Session.run` in one step, and how many times each is run.

    The runs that apply each turn's update come first, then those of the `accumulate - 1` earlier
    micro-batches.
    """

    def run(fetches: list[Any]) -> set[str]:
        return view.ancestors(getattr(end, "op", end).name for end in tf.nest.flatten(fetches))

    moves = Counter(move.turn for move in graph.plan.moves)
    runs = [(run(turn.train_fetches), moves[n]) for n, turn in enumerate(graph.turns)]
    for number, turn in enumerate(graph.turns if accumulate > 1 else ()):
        runs.append((run(turn.accumulate_fetches), moves[number] * (accumulate - 1)))
    return runs


def _meta_graph(graph: TrainGraph, graph_def: tf.GraphDef) -> bytes:
    """Return a serialised MetaGraphDef of `graph`, whose GraphDef with shapes is `graph_def`.

    Its collection `train_op` names the fetches of each `Session.run` that applies an update.
    """
    meta = tf.train.export_meta_graph(
        graph_def=graph_def,
        graph=graph.graph,
        collection_list=[tf.GraphKeys.GLOBAL_VARIABLES, tf.GraphKeys.TRAINABLE_VARIABLES],
    )
    fetches = [fetch.name for fetch in tf.nest.flatten([t.train_fetches for t in graph.turns])]
    meta.collection_def[tf.GraphKeys.TRAIN_OP].node_list.value.extend(fetches)
    return meta.SerializeToString()


def _describe(stage: Stage[Any, Any], graph: TrainGraph, view: GraphView, runs: Runs) -> Inspection:
    """Return the `Inspection` of a stage's built graph, without findings or a diff."""
    config = stage.config
    groups = {name: entry.group.name for entry in graph.model.groups for name in entry.variables}
    # A variable in no collection is unknown to the engine; no checkpoint would hold it.
    roles = {name: graph.roles.get(name, "accumulator") for name in view.variables}
    roles |= {copy.op.name: "replica" for copies in graph.replicas for copy in copies.values()}
    variables = [replace(v, group=groups.get(v.name)) for v in graph_variables(view, roles)]
    facts = {
        "preset": config.preset,
        "devices": graph.placement.describe(),
        "batch": describe_batch(config),
    }
    share = config.tower_batch_size
    fields = {**stage.fields(), **{f"state/{n}": f for n, f in stage.state_fields().items()}}
    outputs = [tower.output for tower in graph.first_towers]
    summaries = {
        "scalars": graph.scalar_names,
        "images": list(dict.fromkeys(name for output in outputs for name in output.images)),
        "histograms": [] if graph.histograms is None else list(graph.gradients),
    }
    waiting = prefetched_bytes(graph.feed, config, graph.placement)
    described = describe_variables(short_name(config.stage), "stage", facts, variables)
    inspection = with_graph(described, view, runs)
    return replace(
        inspection,
        scaling_estimate=_scaling(stage, graph, inspection),
        memory_estimate=estimate_memory(view, runs, variables, waiting),
        inputs=[
            Endpoint(name, f.batched(config.batch_size), f.dtype, f.batch_axis, f.batched(share))
            for name, f in fields.items()
        ],
        losses=list(dict.fromkeys(name for output in outputs for name in output.losses)),
        summaries=summaries,
    )


def _scaling(stage: Stage[Any, Any], graph: TrainGraph, inspection: Inspection) -> Scaling | None:
    """Return the stage's scaling estimate, or None without FLOPs, or without GPUs or a cluster."""
    config, towers = stage.config, stage.config.devices.tower_count
    if not (inspection.flops and (graph.placement.on_gpu or config.devices.workers)):
        return None
    reached = graph.gradients
    weights = sum(v.bytes for v in inspection.variables if v.name in reached)
    example = sum(
        replace(f, dtype=f.sent_as or f.dtype).least_bytes for f in stage.fields().values()
    )
    examples = example * config.examples_per_update // towers
    return estimate_scaling(config, inspection.flops // towers, weights, examples)


def _diff(inspection: Inspection, stage: Stage[Any, Any], path: Path, depth: int) -> Diff:
    """Compare the names and shapes of the stage's variables with the weights at `path`.

    `path` is a run folder, a checkpoint or a weight file. `depth` is the number of leading scopes
    by which the totals group names: with 1, `a/b/w` counts under `a`, and with 2 under `a/b`.
    """
    weights = open_weights(path)
    other = stage.convert_weights(weights.model())
    shapes = {v.name: v.shape for v in inspection.variables if v.role in MODEL_ROLES}
    other_shapes = {name: np.shape(value) for name, value in other.items()}
    return diff_weights(shapes, None, other_shapes, other, str(weights.path), depth)


def _structural_faults(graph: TrainGraph, view: GraphView, runs: Runs) -> list[Finding]:
    """Return the findings of the checks that need only the graph, not a trial update."""
    step = {name for run, _ in runs for name in run}
    updates = [getattr(update, "op", update).name for update in graph.stray_updates]
    return [
        *(Finding("name_used_twice", "note", text) for text in graph.warnings),
        *checks.no_gradient(graph.unreached),
        *checks.unrun_updates(view, updates, step),
        *checks.frozen_written(view, graph.model.frozen, step),
        *checks.gpu_kernels(view, step),
    ]


def _too_large_to_run(inspection: Inspection, accumulate: int) -> list[Finding]:
    """Return a note if the trial update would need over half of this machine's memory, else [].

    The trial's single tower takes the examples of all `accumulate` micro-batches at once.
    """
    estimates = (inspection.memory_estimate or {}).values()
    needed = sum(e.variables + e.activations * accumulate for e in estimates)
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed <= present / 2:
        return []
    message = (
        f"No update was run: it would take about {needed / 1e9:.0f} GB, and this machine has "
        f"{present / 1e9:.0f}. Check again with a smaller --size or --batch-size."
    )
    return [Finding("not_checked", "note", message)]
