"""`export_checkpoint`: from any stored weights to one verified file."""

from collections import ChainMap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from graphkit.errors import InputError, RunError, name_some
from graphkit.export.agreement import require_finite
from graphkit.export.batch_independence import check_batch_independence
from graphkit.export.destination import Destination, stored_files
from graphkit.export.foreign import foreign_inference
from graphkit.export.formats import WEIGHT_FORMATS, choose_format
from graphkit.export.graph_files import GRAPH_FILES, GraphFormat, node_name, require_runtime
from graphkit.export.inference import Inference, Request, stage_inference
from graphkit.export.result import Exported
from graphkit.export.selection import Selection, select, to_float16, without_averages
from graphkit.export.verification import verify_graph
from graphkit.export.weight_files import verify_weights, write_weights
from graphkit.formats.files import list_files
from graphkit.formats.space import is_full_disk
from graphkit.graphdef.tensors import Endpoint
from graphkit.inference.checkpoint import stage_of
from graphkit.notices import warn
from graphkit.stage.base import Stage
from graphkit.stage.names import is_saved_graph
from graphkit.stage.settings import Settings, StageName
from graphkit.tower.output import Tensors
from graphkit.weights.base import Entry, Weights
from graphkit.weights.frozen import VARIABLE_OPS
from graphkit.weights.graphs import FROZEN_KIND, graph_beside, read_graph
from graphkit.weights.hdf5 import is_keras_model
from graphkit.weights.locate import saved_model_file
from graphkit.weights.reader import open_weights
from graphkit.weights.record import Record
from graphkit.weights.roles import guess_role


def export_checkpoint(
    checkpoint: str | Path,
    output: str | Path,
    format: str | None = None,
    *,
    stage: StageName | None = None,
    settings: Settings | None = None,
    best: bool = False,
    ema: bool = True,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    rename: Sequence[str] = (),
    float16: bool = False,
    keep_optimizer: bool = False,
    outputs: Sequence[str] = (),
    inputs: Sequence[str] = (),
    force: bool = False,
    graph: str | Path | None = None,
    sample: Sequence[str] = (),
    as_built: bool = False,
) -> Exported:
    """Write `checkpoint` as weights or as an inference graph, as `export-ckpt` does.

    The export is loaded again and compared with the checkpoint before it appears at `output`.

    `format` is h5, npz or ckpt for weights, or saved-model, frozen, onnx or tflite for a graph; by
    default the suffix of `output` decides. `stage` and `settings` describe the model, for weights
    from another program. `best` takes a run's best checkpoint instead of its newest, and `ema` its
    moving averages, if it has them. Each of `rename` is "OLD=NEW", and replaces whole parts of
    variables' names. `force` replaces an earlier export.

    For weights only: `include` and `exclude` choose variables by patterns such as "encoder/*",
    `float16` stores floats in 16 bits, and `keep_optimizer` also keeps the optimiser's slots, the
    averages and the step.

    For a graph only: `outputs` names what it computes, and `inputs` the tensors of a foreign graph
    to feed, as "NAME" or with a shape as "NAME=2x3". `graph` is a GraphDef or MetaGraph file that
    is not beside the checkpoint. `sample` gives real inputs to verify on, each as "NAME=VALUE",
    "NAME=FILE.npy" or "FILE.npz". `as_built` keeps training-mode switches and batch statistics.
    """
    destination = Destination(Path(output), choose_format(Path(output), format), force)
    selection = Selection(include, exclude, rename, float16, keep_optimizer)
    of_weights = destination.format in WEIGHT_FORMATS
    request = Request(outputs, inputs, sample, Path(graph) if graph else None, as_built)
    if of_weights and any(vars(request).values()):
        raise InputError(
            "--outputs, --inputs, --graph, --sample and --as-built are for a graph, "
            f"and {destination.format} has none."
        )
    _require_whole_model(replace(selection, exclude=()), destination.format)
    destination.require_free()
    require_runtime(destination.format)

    stored = open_weights(Path(checkpoint), best, request.graph)
    destination = replace(
        destination, inputs=[*stored_files(stored.path), *filter(None, [request.graph])]
    )
    destination.require_replaceable()
    stored, selection = without_averages(stored, selection)
    _require_whole_model(selection, destination.format)
    if rename and not of_weights:
        stored = select(stored, selection)
    weights = stored if keep_optimizer else stored.model(ema)
    # Weights alone need no stage, so they can be exported when its code is gone.
    needs_stage = stage or (settings and any(vars(settings).values()))
    loaded = None
    has_stage = stored.record or is_keras_model(stored.path)
    if needs_stage or (has_stage and not of_weights and not graph):
        loaded = stage_of(stored, stage, settings)
        if as_built and is_saved_graph(loaded.config.stage):
            settings = settings or Settings()
            settings = replace(settings, values={**settings.values, "model.as_built": True})
            loaded = stage_of(stored, stage, settings)
        weights = _as_stage_weights(weights, loaded)
    try:
        if of_weights:
            return _export_weights(select(weights, selection), destination, float16)
        with _inference(
            weights, stored, loaded, request, GRAPH_FILES[destination.format]
        ) as inference:
            require_finite(inference.expected, str(weights.path), inference.sample.describe())
            check_batch_independence(inference, as_built, is_foreign=loaded is None)
            averaged = any(inference.keys is None or n in inference.keys for n in weights.averaged)
            return _export_graph(inference, weights.path, destination, averaged)
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise RunError(
            f"No space left for {destination.output.absolute()}. Nothing was written. If the disk "
            "has room, a quota, a limit on files or the memory ran out."
        ) from error


def _require_whole_model(selection: Selection, format: str) -> None:
    """Raise InputError if `format` is a graph's, and `selection` does more than rename."""
    if format not in WEIGHT_FORMATS and not replace(selection, rename=()).is_everything:
        raise InputError(
            "--include, --exclude, --float16 and --keep-optimizer go with h5, npz or "
            f"ckpt, not with {format}."
        )


def _as_stage_weights(weights: Weights, stage: Stage[Any, Any]) -> Weights:
    """Return `weights` in the stage's own names and layout, with a record of its config."""
    converted = stage.convert_weights(weights)
    if converted is not weights:
        entries = {}
        for name, value in converted.items():
            known = weights.entries.get(name)
            role = known.role if known else guess_role(name, converted)
            entries[name] = Entry(np.shape(value), np.asarray(value).dtype.name, role)
        # Under other names it is no longer known which of the weights were averaged.
        is_kept = all(name in converted for name in weights.averaged)
        weights = replace(
            weights,
            entries=entries,
            read=lambda name: np.asarray(converted[name]),
            averaged=weights.averaged if is_kept else list(entries),
        )
    config = stage.config.model_dump(mode="json")
    record = weights.record or Record(step=0, config=config, roles={}, parent=str(weights.path))
    return replace(weights, record=record.model_copy(update={"config": config}))


def _export_weights(weights: Weights, destination: Destination, float16: bool) -> Exported:
    """Write and verify a weight file. If `float16`, floats are stored in 16 bits."""
    written = to_float16(weights) if float16 else weights
    with destination.staged(sum(entry.bytes for entry in written.entries.values())) as path:
        write_weights(written, destination.format, path)
        dtypes = {name: entry.dtype for name, entry in written.entries.items()}
        difference, not_finite = verify_weights(path, weights, dtypes)
    warnings = [f"NaN or infinity in {name_some(not_finite)}."] if not_finite else []
    for text in warnings:
        warn(text)
    return Exported(
        weights.path,
        destination.format,
        destination.files(),
        bool(weights.averaged),
        {"h5": "h5py", "npz": "NumPy", "ckpt": "TensorFlow"}[destination.format],
        {"weights": difference},
        variables=len(written),
        values=sum(entry.size for entry in written.entries.values()),
        warnings=warnings,
    )


def _inference(
    weights: Weights,
    stored: Weights,
    stage: Stage[Any, Any] | None,
    request: Request,
    kind: GraphFormat,
) -> AbstractContextManager[Inference]:
    """Return a context manager for the graph to export: the stage's, or else a stored one.

    `weights` are the model's variables. A stored graph takes any others that it needs from
    `stored`.
    """
    if stage:
        if request.inputs or request.graph:
            raise InputError(
                "--inputs and --graph are for other programs' graphs. A stage has its own."
            )
        return stage_inference(
            stage, weights, str(weights.path), request, kind.portable, kind.is_one_buffer
        )
    if request.graph:
        if not request.graph.exists():
            raise InputError(f"--graph {request.graph} does not exist. Check the path.")
        graph = read_graph(saved_model_file(request.graph) or request.graph)
    elif beside := graph_beside(weights):
        graph = beside
    else:
        near = [f.name for f in list_files(weights.path.parent, [".pb", ".pbtxt", ".meta"])]
        examples = f", such as {name_some(near, 3)}" if near else ""
        raise InputError(
            f"{weights.path} has no graph beside it. Name one with --graph{examples}; add --stage "
            "and the model's settings; or export the weights as h5, npz or ckpt."
        )
    is_frozen = not any(node.op in VARIABLE_OPS for node in graph.meta.graph_def.node)
    if is_frozen and not weights.kind.startswith(FROZEN_KIND):
        raise InputError(
            f"{graph.path} is frozen, so no checkpoint would change it. Give the graph with its "
            "variables as --graph, or export this one by itself."
        )
    return foreign_inference(graph, ChainMap(cast(Any, weights), cast(Any, stored)), request)


def _export_graph(
    inference: Inference, source: Path, destination: Destination, averaged: bool
) -> Exported:
    """Write and verify a graph file. `source` and `averaged` are only reported in the result."""
    kind = GRAPH_FILES[destination.format]
    inference.require_self_contained()
    with destination.staged(inference.weight_bytes) as path:
        kind.write(inference, path)
        differences = verify_graph(inference, kind, path)

    def endpoints(tensors: Tensors) -> list[Endpoint]:
        return [
            Endpoint(
                name if kind.has_signature else node_name(tensor),
                None if tensor.shape.rank is None else tuple(tensor.shape.as_list()),
                tensor.dtype.base_dtype.name,
            )
            for name, tensor in tensors.items()
        ]

    return Exported(
        source,
        destination.format,
        destination.files(),
        averaged,
        kind.runtime,
        differences,
        inputs=endpoints(inference.inputs),
        outputs=endpoints(inference.outputs),
    )
