"""Cutting an inference graph out of another program's training graph."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, name_some
from graphkit.export.inference import Inference, cpu_session, made_up_input
from graphkit.tf1.copying import copy_program
from graphkit.tf1.endpoints import likely_outputs
from graphkit.tf1.model_graph import ModelGraph
from graphkit.tf1.nodes import Port
from graphkit.tf1.program import Program, UnfitOpError, rewrite
from graphkit.tf1.tensors import Shape
from graphkit.tower.output import Tensors
from graphkit.tower.variables import assign
from graphkit.weights.graphs import StoredGraph
from graphkit.weights.partitions import with_parts

_SHAPE = re.compile(r"([0-9]+(x[0-9]+)*)?")


@contextmanager
def foreign_inference(
    stored: StoredGraph, weights: Arrays, outputs: Sequence[str], inputs: Sequence[str]
) -> Iterator[Inference]:
    """The part of a graph that computes `outputs`. Each of `inputs` is `NAME` or `NAME=2x3`."""
    model = ModelGraph(stored.meta, str(stored.path))
    if not outputs:
        likely = name_some((node.name for node in likely_outputs(model.view)), 8) or "none found"
        raise InputError(
            f"Name the outputs of {stored.path} with --outputs. Likely ones: {likely}. Or give it "
            "as --stage too, to have its outputs and switches worked out."
        )
    results = {name.removesuffix(":0"): model.port(name, "--outputs") for name in outputs}
    cuts = dict(_cut(model, text) for text in inputs)
    program = _program(model, results, {_input_name(port): port for port in cuts})
    weights = with_parts(weights, {name: model.variables[name].shape for name in program.variables})
    if missing := [name for name in program.variables if name not in weights]:
        raise InputError(f"The checkpoint of {stored.path} lacks {name_some(missing, 3)}.")
    with tf.Graph().as_default() as graph:
        given = {
            _input_name(port): tf.placeholder(model.view.dtype(port), shape, _input_name(port))
            for port, shape in cuts.items()
        }
        # A function takes a variable as it is. Freezing replaces those afterwards.
        handles = {n: tf.Variable(np.zeros_like(weights[n]), name=n) for n in program.handles}
        constants = {
            n: tf.constant(weights[n], name=n) for n in program.variables if n not in handles
        }
        copy = copy_program(program, given, constants | handles)
        ends = {name: _named(copy.results[name], port) for name, port in results.items()}
    fed = {op.name: op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"}
    rng = np.random.default_rng(0)
    sample = {
        name: made_up_input(t.shape.as_list() if t.shape.rank else [], t.dtype.name, rng)
        for name, t in fed.items()
    }
    with cpu_session(graph) as session:
        assign(session, handles, weights)
        expected = _run(session, ends, fed, sample)
        _require_no_chance(program, session, ends, fed, sample, expected)
        frozen = Inference(session, fed, ends, sample, expected).frozen()
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen, name="")
    with cpu_session(graph) as session:
        yield Inference(session, _in(graph, fed), _in(graph, ends), sample, expected)


def _in(graph: tf.Graph, tensors: Tensors) -> Tensors:
    return {name: graph.get_tensor_by_name(tensor.name) for name, tensor in tensors.items()}


def _input_name(port: Port) -> str:
    return port.node + (f"_{port.output}" if port.output else "")


def _named(tensor: tf.Tensor, port: Port) -> tf.Tensor:
    """Under the name that was asked for, even if its op has become needless."""
    return tensor if tensor.op.name == port.node else tf.identity(tensor, _input_name(port))


def _cut(model: ModelGraph, text: str) -> tuple[Port, Shape | None]:
    """The tensor that one of `--inputs` names, and the shape of its stand-in."""
    name, equals, size = text.partition("=")
    port = model.port(name, "--inputs")
    if not _SHAPE.fullmatch(size) or model.view.dtype(port) is None:
        raise InputError(f"--inputs {text} is not a tensor as NAME or NAME=1x224x224x3.")
    return port, tuple(int(n) for n in size.split("x") if n) if equals else model.view.shape(port)


def _program(model: ModelGraph, results: Mapping[str, Port], inputs: Mapping[str, Port]) -> Program:
    try:
        program = rewrite(model, results, inputs, defaults=False)
        for write in (writes[0] for writes in program.writes.values()):
            raise UnfitOpError(model, write, program.nodes[write].op, "which changes a variable")
    except UnfitOpError as error:
        raise InputError(
            f"{error} Name a tensor after it with --inputs, or choose other --outputs."
        ) from None
    return program


def _run(session: tf.Session, outputs: Tensors, inputs: Tensors, sample: Arrays) -> Arrays:
    try:
        return session.run(outputs, {inputs[name]: value for name, value in sample.items()})
    except (tf.errors.OpError, ValueError) as error:
        shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in sample.items())
        failed = f" at {node.name}" if (node := getattr(error, "node_def", None)) else ""
        raise InputError(
            f"The graph fails{failed} on the made-up inputs {shapes}, so an export cannot be "
            "verified. Give their shapes, as in --inputs NAME=1x224x224x3."
        ) from None


def _require_no_chance(
    program: Program,
    session: tf.Session,
    outputs: Tensors,
    inputs: Tensors,
    sample: Arrays,
    first: Arrays,
) -> None:
    """A dropout that the made-up inputs switch off may stay."""
    second = _run(session, outputs, inputs, sample) if program.draws else first
    if not all(np.array_equal(first[name], second[name]) for name in outputs):
        raise InputError(
            f"The outputs change from run to run, because of {name_some(program.draws, 3)}. This "
            "graph was built for training: choose --outputs without dropout."
        )
