"""Cutting an inference graph out of another program's training graph."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, name_some
from graphkit.export.inference import Inference, Request, cpu_session, require_one_buffer
from graphkit.export.samples import Sample
from graphkit.graphdef.allowed_ops import UnfitOpError
from graphkit.graphdef.copying import copy_program
from graphkit.graphdef.endpoints import likely_outputs
from graphkit.graphdef.inference_mode import InferenceGraph, for_inference
from graphkit.graphdef.inlining import inlined
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.program import Program, rewrite
from graphkit.graphdef.recipe import Recipe
from graphkit.graphdef.stored_values import saver_keys, stored_values
from graphkit.graphdef.tables import with_constant_tables
from graphkit.graphdef.tensors import Shape
from graphkit.tower.variables import assign
from graphkit.weights.graphs import StoredGraph
from graphkit.weights.partitions import whole_name

_SHAPE = re.compile(r"([0-9]+(x[0-9]+)*)?")


@contextmanager
def foreign_inference(
    stored: StoredGraph, weights: Arrays, request: Request
) -> Iterator[Inference]:
    """Yield the part of a stored graph that computes the request's outputs, frozen with `weights`.

    If the request names no outputs, the signature's are used. Unless `request.as_built` is set, the
    graph is taken out of training mode.
    """
    whole = ModelGraph(inlined(stored.meta), str(stored.path))
    recipe = Recipe(with_constant_tables(whole, stored.folder))
    results, cuts = _outputs(recipe, request.outputs), _inputs(recipe, request)
    inputs = {name: port for name, (port, _) in cuts.items()}
    mode = InferenceGraph(recipe.graph, {}, [], [])
    if not request.as_built:
        mode = for_inference(recipe.graph, results.values(), inputs)
    program = _program(mode, results, inputs)
    needed = [program.graph.variables[name] for name in program.variables]
    require_one_buffer(
        needed, str(stored.path), "the weights as h5, npz or ckpt, or fewer --outputs"
    )
    values = _values(program, weights)
    mode.announce()
    mode.require_updated_statistics(weights, "--as-built")
    with tf.Graph().as_default() as graph:
        given = {
            name: tf.placeholder(mode.graph.view.dtype(port), shape, name)
            for name, (port, shape) in cuts.items()
            if name in program.inputs or not request.by_signature(recipe)
        }
        # A graph function needs real variables as arguments. Freezing replaces those afterwards.
        handles = {n: tf.Variable(np.zeros_like(values[n]), name=n) for n in program.handles}
        constants = {n: tf.constant(values[n], name=n) for n in values if n not in handles}
        copy = copy_program(program, given, constants | handles)
        ends = {name: _named(copy.results[name], name, results[name]) for name in results}
        # Programs may go on feeding a switch, to no effect.
        switches = [
            tf.placeholder_with_default(
                tf.constant(value, mode.graph.view.dtype(port)), None, port.node
            ).op.name
            for port, value in mode.constants.items()
            if port.node not in mode.graph.variables
        ]
    fed = {op.name: op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"}
    sample = Sample.of(fed, request.sample)
    with cpu_session(graph) as session:
        assign(session, handles, values)
        inference = Inference(session, fed, ends, sample, sample.run(session, ends, fed), switches)
        _require_deterministic(program, inference)
        frozen = inference.frozen()
    keys = {*saver_keys(program.graph, values, weights), *map(whole_name, values)}
    with replace(inference, keys=keys).imported(frozen) as ready:
        yield ready


def _outputs(recipe: Recipe, names: Sequence[str]) -> dict[str, Port]:
    """Return the tensors `names` by name, or else the signature's outputs, or raise InputError."""
    if named := {name.removesuffix(":0"): recipe.port(name, "--outputs") for name in names}:
        return named
    if recipe.signature_outputs:
        return recipe.signature_outputs
    model = recipe.graph
    if signatures := [key for key in model.meta.signature_def if not key.startswith("__")]:
        ends = (
            f"{key}: {info.name}"
            for key in sorted(signatures)
            for info in model.meta.signature_def[key].outputs.values()
        )
        raise InputError(
            f"{model.label} has several signatures. Choose tensors with --outputs: "
            f"{name_some(ends, 8)}."
        )
    if model.meta.HasField("object_graph_def"):
        raise InputError(
            f"TensorFlow 2 saved {model.label} without a signature. Save it again with signatures=."
        )
    likely = name_some((node.name for node in likely_outputs(model.view)), 8) or "none found"
    raise InputError(
        f"Name the outputs of {model.label} with --outputs. Likely ones: {likely}. Or give it "
        "as --stage too, to have its outputs worked out."
    )


def _inputs(recipe: Recipe, request: Request) -> dict[str, tuple[Port, Shape | None]]:
    """Return (tensor to replace, placeholder shape) for each input, by its name in the export.

    The shape is None if its rank is unknown.
    """
    view, keys = recipe.graph.view, recipe.signature_inputs if request.by_signature(recipe) else {}
    cuts = {
        key: (port, view.shape(port)) for key, port in keys.items() if port not in recipe.switches
    }
    for text in request.inputs:
        name, equals, size = text.partition("=")
        port = recipe.port(name, "--inputs")
        if not _SHAPE.fullmatch(size) or view.dtype(port) is None:
            raise InputError(f"--inputs {text} is not a tensor as NAME or NAME=1x224x224x3.")
        shape = tuple(int(n) for n in size.split("x") if n) if equals else view.shape(port)
        cuts[next((key for key in keys if keys[key] == port), _op_name(port))] = port, shape
    return cuts


def _values(program: Program, weights: Arrays) -> Arrays:
    """Return the value in `weights` of each of the program's variables, in the graph's dtype.

    Raise InputError if one is missing or has the wrong shape. `weights` is keyed as in the
    checkpoint, and the result by the variables' op names.
    """
    model, names = program.graph, program.variables
    values = stored_values(model, names, weights)
    if missing := [name for name in names if name not in values]:
        raise InputError(
            f"The checkpoint of {model.label} lacks "
            f"{name_some(saver_keys(model, missing, weights), 3)}; it has "
            f"{name_some(weights, 3)}. Give its own graph with --graph, "
            "or mend names with --rename OLD=NEW."
        )
    for name, value in values.items():
        # The oldest graphs store an unknown shape as a scalar shape.
        if not tf.TensorShape(model.variables[name].shape or None).is_compatible_with(value.shape):
            raise InputError(
                f"{name} is {list(model.variables[name].shape or ())} in {model.label}, but "
                f"{list(value.shape)} in the checkpoint. Give its own graph with --graph."
            )
    return {
        name: value.astype(model.variables[name].dtype.as_numpy_dtype, copy=False)
        for name, value in values.items()
    }


def _op_name(port: Port) -> str:
    """Return a valid op name for a tensor: "split" for split:0, and "split_1" for split:1."""
    return port.node + (f"_{port.output}" if port.output else "")


def _named(tensor: tf.Tensor, name: str, port: Port) -> tf.Tensor:
    """Return `tensor`, the copy of `port`, under the output name `name` that was asked for.

    An Identity is added where necessary, as when the rewrite has removed the original op.
    """
    if Port.parse(name) != port:  # a signature's key
        return tf.identity(tensor, re.sub(r"[^\w./-]|^[^A-Za-z0-9]", "", name) or "output")
    return tensor if tensor.op.name == port.node else tf.identity(tensor, _op_name(port))


def _program(
    mode: InferenceGraph, results: Mapping[str, Port], inputs: Mapping[str, Port]
) -> Program:
    """Rewrite the graph to compute `results` from `inputs`. Raise InputError if it writes state.

    Both map a name in the export to a tensor of `mode.graph`.
    """
    try:
        program = rewrite(mode.graph, results, inputs, mode.constants, defaults=False)
        for write in (writes[0] for writes in program.writes.values()):
            raise UnfitOpError(
                mode.graph, write, program.nodes[write].op, "which changes a variable"
            )
    except UnfitOpError as error:
        raise InputError(
            f"{error} Name a tensor after it with --inputs, or choose other --outputs."
        ) from None
    return program


def _require_deterministic(program: Program, inference: Inference) -> None:
    """Raise InputError if the program's random ops make its outputs differ between two runs.

    A dropout that the sample's values switch off is therefore allowed.
    """
    first = inference.expected
    if not program.random_ops:
        return
    second = inference.sample.run(inference.session, inference.outputs, inference.inputs)
    if not all(np.array_equal(first[name], second[name]) for name in first):
        raise InputError(
            f"The outputs change from run to run, because of {name_some(program.random_ops, 3)}. "
            "Feed those numbers with --inputs, or choose --outputs that do not need them."
        )
