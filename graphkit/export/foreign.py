"""Cutting an inference graph out of another program's training graph."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.export.inference import Inference, cpu_session, made_up_input
from graphkit.tf1.endpoints import likely_outputs
from graphkit.tf1.nodes import GraphView, Node, Port, op_definition
from graphkit.tower.output import Tensors
from graphkit.weights.frozen import VARIABLE_OPS
from graphkit.weights.graphs import StoredGraph

# The graph has to run to be verified. Stateful ops other than these could touch files or wait on
# a queue for ever; so could the few that TensorFlow does not mark as stateful.
_HARMLESS = re.compile(
    r"Variable(V2|Shape)?|VarHandleOp|ReadVariableOp|ResourceGather(Nd)?|Assert|If|While|Case"
    r"|StatefulPartitionedCall|(Random|TensorArray|Stack)\w*|TruncatedNormal"
)
_HARMFUL = re.compile(r"(Read|Write)File|MatchingFiles|ImmutableConst|\w*PyFunc\w*|Abort|Debug\w+")
_SHAPE = re.compile(r"([0-9]+(x[0-9]+)*)?")


@contextmanager
def foreign_inference(
    stored: StoredGraph, weights: Arrays, outputs: Sequence[str], inputs: Sequence[str]
) -> Iterator[Inference]:
    """The part of a graph that computes `outputs`. Each of `inputs` is `NAME` or `NAME=2x3`."""
    view = GraphView(stored.meta.graph_def)
    if not outputs:
        likely = name_some((node.name for node in likely_outputs(view)), 8) or "none found"
        raise InputError(
            f"Name the outputs of {stored.path} with --outputs. Likely ones: {likely}."
        )
    ports = [_port(view, name, "--outputs") for name in outputs]
    pruned = _pruned(stored, view, ports, dict(_cut(view, text) for text in inputs))
    try:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(pruned, name="")
            ends = {
                name.removesuffix(":0"): graph.get_tensor_by_name(f"{port.node}:{port.output}")
                for name, port in zip(outputs, ports, strict=True)
            }
    except (ValueError, KeyError, tf.errors.OpError) as error:
        raise InputError(f"TensorFlow cannot import {stored.path}: {error}") from None
    fed = {op.name: op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"}
    rng = np.random.default_rng(0)
    sample = {
        name: made_up_input(t.shape.as_list() if t.shape.rank else [], t.dtype.name, rng)
        for name, t in fed.items()
    }
    with cpu_session(graph) as session:
        _assign(session, weights, stored)
        expected = _run_twice(session, ends, fed, sample)
        frozen = Inference(session, fed, ends, sample, expected).frozen()
    # Frozen first, because an imported graph has no variable objects for a SavedModel to save.
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen, name="")
    with cpu_session(graph) as session:
        yield Inference(session, _in(graph, fed), _in(graph, ends), sample, expected)


def _in(graph: tf.Graph, tensors: Tensors) -> Tensors:
    return {name: graph.get_tensor_by_name(tensor.name) for name, tensor in tensors.items()}


def _port(view: GraphView, name: str, flag: str) -> Port:
    port = Port.parse(name)
    if port.node not in view.nodes:
        raise InputError(
            f"{flag}: the graph has no op '{port.node}'.{did_you_mean(port.node, view.nodes)} "
            "inspect-graph lists likely inputs and outputs."
        )
    return port


def _cut(view: GraphView, text: str) -> tuple[Port, tf.NodeDef]:
    """The tensor that one of `--inputs` names, and a placeholder to stand in for it."""
    name, equals, size = text.partition("=")
    port = _port(view, name, "--inputs")
    dtype = view.dtype(port)
    if not _SHAPE.fullmatch(size) or dtype is None:
        raise InputError(f"--inputs {text} is not a tensor as NAME or NAME=1x224x224x3.")
    shape = [int(n) for n in size.split("x") if n] if equals else view.shape(port)
    placeholder = tf.NodeDef(
        name=port.node + (f"_{port.output}" if port.output else ""), op="Placeholder"
    )
    placeholder.attr["dtype"].type = dtype.as_datatype_enum
    placeholder.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
    return port, placeholder


def _pruned(
    stored: StoredGraph, view: GraphView, outputs: Sequence[Port], cuts: Mapping[Port, tf.NodeDef]
) -> tf.GraphDef:
    """What the outputs need, without devices and without waiting for updates of variables."""
    source = stored.meta.graph_def
    pruned = tf.GraphDef(versions=source.versions, library=source.library, node=cuts.values())
    cut_nodes = {port.node for port in cuts}
    pending = [port.node for port in outputs if port not in cuts]
    seen = set(pending)
    while pending:
        node = view.nodes[pending.pop()]
        if node.name in cut_nodes:
            raise InputError(f"The outputs need more tensors of {node.name}. Add them to --inputs.")
        _require_harmless(view, node, stored)
        controls = [n for n in node.controls if n not in cut_nodes and not view.written_by(n)]
        copy = pruned.node.add()
        copy.CopyFrom(node.proto)
        copy.device = ""
        if node.op == "Variable":  # TensorFlow's freezing passes over this, the oldest kind
            copy.op = "VariableV2"
            copy.attr["shape"].shape.CopyFrom(tf.TensorShape(None).as_proto())
        for attribute in ("_class", "_output_shapes"):  # --inputs may change the shapes
            copy.attr.pop(attribute, None)
        copy.input[:] = [
            *(cuts[port].name if port in cuts else str(port) for port in node.inputs),
            *(f"^{name}" for name in controls),
        ]
        needed = [*(port.node for port in node.inputs if port not in cuts), *controls]
        pending += [
            name for name in dict.fromkeys(needed) if name not in seen and name in view.nodes
        ]
        seen.update(needed)
    return pruned


def _require_harmless(view: GraphView, outer: Node, stored: StoredGraph) -> None:
    for node in [
        outer,
        *(inner for body in view.called_by(outer) for inner in body.nodes.values()),
    ]:
        if node.op in view.functions:
            continue
        definition = op_definition(node.op)
        if definition is None:
            reason = "this TensorFlow does not have"
        elif view.written_by(outer.name) or _HARMFUL.fullmatch(node.op):
            reason = "changes a variable or reaches outside the graph"
        elif definition.is_stateful and not _HARMLESS.fullmatch(node.op):
            reason = "an inference graph cannot hold"
        else:
            continue
        raise InputError(
            f"The outputs of {stored.path} need {outer.name}, an op of type {node.op}, which "
            f"{reason}. Name a tensor after it with --inputs, or choose other --outputs."
        )


def _assign(session: tf.Session, weights: Arrays, stored: StoredGraph) -> None:
    graph = session.graph
    operations = {op.name: op for op in graph.get_operations()}
    variables = {name: op for name, op in operations.items() if op.type in VARIABLE_OPS}
    if missing := [name for name in variables if name not in weights]:
        raise InputError(f"The checkpoint of {stored.path} lacks {name_some(missing, 3)}.")
    feeds, assignments = {}, []
    with graph.as_default():
        for name, op in variables.items():
            value = tf.placeholder(op.get_attr("dtype"))
            feeds[value] = weights[name]
            if op.type != "VarHandleOp":
                assignments.append(tf.assign(op.outputs[0], value))
                continue
            assignments.append(tf.raw_ops.AssignVariableOp(resource=op.outputs[0], value=value))
            read = f"{name}/Read/ReadVariableOp"  # where TensorFlow's freezing looks for the value
            if read not in operations:
                tf.raw_ops.ReadVariableOp(resource=op.outputs[0], dtype=value.dtype, name=read)
    session.run(assignments, feeds)


def _run_twice(session: tf.Session, outputs: Tensors, inputs: Tensors, sample: Arrays) -> Arrays:
    feeds = {inputs[name]: value for name, value in sample.items()}
    try:
        first, second = session.run(outputs, feeds), session.run(outputs, feeds)
    except (tf.errors.OpError, ValueError) as error:
        shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in sample.items())
        failed = f" at {node.name}" if (node := getattr(error, "node_def", None)) else ""
        raise InputError(
            f"The graph fails{failed} on the made-up inputs {shapes}, so an export cannot be "
            "verified. Give their shapes, as in --inputs NAME=1x224x224x3."
        ) from None
    random = [op.name for op in session.graph.get_operations() if op.type.startswith("Random")]
    if random and not all(np.array_equal(first[name], second[name]) for name in outputs):
        raise InputError(
            f"The outputs change from run to run, because of {name_some(random, 3)}. This graph "
            "was built for training: choose --outputs without dropout."
        )
    return first
