"""An inference graph that is ready to be written, with the answers that a copy must give."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.batches import cast_exactly
from graphkit.data.dataset import Arrays
from graphkit.devices.placement import Placement
from graphkit.errors import InputError, did_you_mean
from graphkit.export.freezing import freeze
from graphkit.export.samples import Sample
from graphkit.formats.space import size_text
from graphkit.geometry.products import keep_to_float32
from graphkit.graphdef.allowed_ops import PYTHON_OPS
from graphkit.graphdef.nodes import GraphView
from graphkit.graphdef.recipe import Recipe
from graphkit.inference.model import SessionModel
from graphkit.kernels.sessions import open_session
from graphkit.stage.base import Signature, Stage
from graphkit.stage.names import short_name
from graphkit.tower.context import Context
from graphkit.tower.failures import describe_op
from graphkit.tower.output import Tensors
from graphkit.tower.variables import assign, by_name, model_scope
from graphkit.weights.graphs import MAX_BINARY_BYTES
from graphkit.weights.matching import matching_weights

_MODEL_SCOPE = "model"  # the name scope of the ops in a stage's export
NOTES = "graphkit_notes"  # the op name or metadata key that holds a signature's notes
NOTES_FORMAT = 1


@dataclass(frozen=True)
class Request:
    """The flags of `export-ckpt` that shape a graph."""

    outputs: Sequence[str] = ()
    inputs: Sequence[str] = ()
    sample: Sequence[str] = ()
    graph: Path | None = None
    as_built: bool = False

    def by_signature(self, recipe: Recipe) -> bool:
        """Return whether the export's inputs are named by their signature keys, not their ops.

        That is so unless `--outputs` is given, and always for TensorFlow 2, whose op names mean
        little.
        """
        return not self.outputs or recipe.graph.meta.HasField("object_graph_def")


@dataclass(frozen=True)
class Inference:
    """A graph that is ready to export, in a `session` that holds its weights.

    `expected` holds the outputs that the checkpoint gives for `sample`.
    """

    session: tf.Session
    inputs: Tensors
    outputs: Tensors
    sample: Sample
    expected: Arrays
    #: Ops to keep although no output needs them.
    extras: Sequence[str] = ()
    #: The signature's notes as JSON, for formats that store them as metadata.
    notes: str | None = None
    #: The checkpoint's entries that the outputs need, or None if they may need any.
    keys: Collection[str] | None = None

    @property
    def weight_bytes(self) -> int:
        """The total size of the graph's variables and constants."""
        graph = self.session.graph
        constants = [op.outputs[0] for op in graph.get_operations() if op.type == "Const"]
        return _bytes_of([*graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES), *constants])

    def require_self_contained(self) -> None:
        """Raise InputError if the outputs need a `py_func`.

        Such an export would pass verification here, and fail in any other process.
        """
        graph = self.session.graph
        view = GraphView(graph.as_graph_def())
        for name in view.ancestors(tensor.op.name for tensor in self.outputs.values()):
            if view.nodes[name].op in PYTHON_OPS:
                raise InputError(
                    f"The outputs need {describe_op(graph, name)}, a py_func, which no file can "
                    "hold. Write it with ops, choose other --outputs, or export the weights."
                )

    def frozen(self) -> tf.GraphDef:
        """Return the GraphDef with constants for variables, and without ops that are not needed."""
        ends = [tensor.op.name for tensor in (*self.inputs.values(), *self.outputs.values())]
        return freeze(self.session, [*ends, *self.extras])

    @contextmanager
    def imported(self, frozen: tf.GraphDef) -> Iterator["Inference"]:
        """Yield this inference in a new session on `frozen`, whose tensors have the same names."""
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(frozen, name="")
        inputs, outputs = (
            {name: graph.get_tensor_by_name(tensor.name) for name, tensor in tensors.items()}
            for tensors in (self.inputs, self.outputs)
        )
        with cpu_session(graph) as session:
            yield replace(self, session=session, inputs=inputs, outputs=outputs)


def require_one_buffer(variables: Iterable[Any], source: str, instead: str) -> None:
    """Raise InputError if the shapes of `variables` make them too large for a frozen graph.

    For the message, `source` names the checkpoint and `instead` says what to export instead. Each
    variable needs only a `shape` and a `dtype`.
    """
    if (size := _bytes_of(variables)) > MAX_BINARY_BYTES:
        raise InputError(
            f"The outputs of {source} need {size_text(size)} of weights, and a graph that holds "
            f"its weights can have {size_text(MAX_BINARY_BYTES)}. Export {instead}."
        )


def _bytes_of(tensors: Iterable[Any]) -> int:
    """Return the total bytes of objects with a `shape` and a `dtype`. Unknown shapes count as 0."""
    return sum((tf.TensorShape(t.shape).num_elements() or 0) * t.dtype.size for t in tensors)


def cpu_session(graph: tf.Graph) -> AbstractContextManager[tf.Session]:
    """Return a context manager that gives a CPU-only session on `graph`, and then closes it.

    A GPU's TensorFloat-32 would blur the comparison. The graph does not become the default one,
    because TFLite's converter would then drop signatures.
    """
    return closing(open_session(graph, Placement.on_cpus(1).session_config()))


@contextmanager
def stage_inference(
    stage: Stage[Any, Any],
    weights: Arrays,
    source: str,
    request: Request,
    portable: bool,
    is_one_buffer: bool,
) -> Iterator[Inference]:
    """Build the stage's signature in a fresh graph, load `weights`, and yield it for export.

    Only the request's outputs are kept, if it names any. `source` names the weights in messages.
    `weights` is keyed by variable name. `portable` says that the target format supports fewer ops
    than TensorFlow. `is_one_buffer` says that it holds the weights in the graph's own buffer, so
    that weights too large for that raise InputError.
    """
    signature, wanted = stage.signature(), request.outputs
    if signature is None:
        raise InputError(
            f"Stage {short_name(stage.config.stage)} defines no signature(), so it has no "
            "inference graph. Define one, or export the weights as h5, npz or ckpt."
        )
    with tf.Graph().as_default() as graph:
        if portable:
            keep_to_float32(graph)
        inputs = {
            n: tf.placeholder(dtype, shape, n) for n, (shape, dtype) in signature.inputs.items()
        }
        # In a scope, so that no layer takes an output's name.
        with model_scope(stage.config.seed), tf.name_scope(_MODEL_SCOPE):
            built = signature.build(inputs, Context(portable=portable))
        for name in wanted:
            if name not in built:
                raise InputError(
                    f"--outputs: the stage has no output '{name}'.{did_you_mean(name, built)} "
                    f"It has {', '.join(built)}."
                )
        outputs = {
            name: tf.identity(built[name], f"{name}_out" if name in inputs else name)
            for name in wanted or built
        }
        variables = by_name(tf.global_variables())
        notes = json.dumps({"format": NOTES_FORMAT, **signature.notes}) if signature.notes else None
        extras = [tf.constant(notes, name=NOTES).op.name] if notes and not portable else []
    if is_one_buffer:
        require_one_buffer(variables.values(), source, "--format saved-model, or the weights as h5")
    values = matching_weights(variables, weights, source)
    sample = Sample.of(inputs, request.sample, _own_sample(signature))
    with cpu_session(graph) as session:
        assign(session, variables, values)
        # Such inputs might make the model below run for ever, so try them with a time limit first.
        if sample.made_up or request.sample:
            sample.run(session, outputs, inputs)
        with SessionModel(stage, values, source=source) as model:
            expected = model.run(signature, sample.values)
        yield Inference(
            session, inputs, outputs, sample, {n: expected[n] for n in outputs}, extras, notes
        )


def _own_sample(signature: Signature) -> Arrays | None:
    """Return the signature's own sample inputs in its dtypes, or None if it defines none."""
    if signature.sample is None:
        return None
    made = signature.sample(np.random.default_rng(0))
    return {
        name: cast_exactly(made[name], dtype, f"The signature's sample of '{name}'")
        for name, (_, dtype) in signature.inputs.items()
    }
