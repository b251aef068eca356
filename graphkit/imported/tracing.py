"""Running a user's function once in a scratch graph, as TensorFlow 1 would have.

Every trace imports the files afresh. Graphs built at import are then part of it, and what one
trace leaves in a module, such as a counter that numbers layers, cannot rename another's variables.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.graphdef.model_graph import Code, ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.imported.calling import call_function
from graphkit.imported.gradients import custom_gradients, passes_of
from graphkit.imported.placeholders import Placeholders, Spec
from graphkit.tf1_shim.behaviour import capture_user_gradients, isolated_process_state, tensorflow_1
from graphkit.tf1_shim.importer import Importer
from graphkit.tf1_shim.old_tensorflow import has_extra
from graphkit.tf1_shim.recording import recording_gradients, recording_sessions
from graphkit.tower.determinism import determinism

_KEYS = tf.GraphKeys
_COLLECTIONS = [
    *(_KEYS.GLOBAL_VARIABLES, _KEYS.LOCAL_VARIABLES, _KEYS.TRAINABLE_VARIABLES),
    *(_KEYS.METRIC_VARIABLES, _KEYS.GLOBAL_STEP, _KEYS.UPDATE_OPS, _KEYS.TRAIN_OP),
    *(_KEYS.LOSSES, _KEYS.REGULARIZATION_LOSSES, _KEYS.WHILE_CONTEXT, _KEYS.COND_CONTEXT),
    _KEYS.TABLE_INITIALIZERS,
]


@dataclass(frozen=True, eq=False)
class Trace:
    """The graph that one call of a user's model function built, with its inputs and results."""

    graph: ModelGraph
    importer: Importer
    #: What each of the function's parameters was given; None where it kept its default.
    given: Mapping[str, Spec | None]
    #: The placeholders passed to the function, and then those that it returned under "inputs".
    inputs: Mapping[str, Port]
    #: Every tensor that it returned, by name.
    results: Mapping[str, Port]
    #: Each metric that it returned from `tf.metrics`: the value, and the op that updates it.
    streaming: Mapping[str, tuple[Port, str]]


@dataclass(frozen=True)
class Call:
    """The function `name` in `file`, and the settings that decide the graph that it builds."""

    file: Path
    name: str
    root: Path  # the folder from which the file's own imports are found
    seed: int  # for Python's and NumPy's generators
    params: Mapping[str, Any]  # `model.params`
    conventions: int  # `model.conventions`


def trace(call: Call, specs: Mapping[str, Spec], training: bool) -> Trace:
    """Import a user's file, call its function on placeholders, and return the graph that it builds.

    `specs` describes a placeholder for each data field, and is matched to the parameters by name.
    `training` is passed as `is_training` or `training`.
    """
    label = f"{call.file}:{call.name}"
    importer = Importer(call.file, call.name, call.root, call.conventions)
    with (
        tensorflow_1(),
        isolated_process_state(call.seed),
        capture_user_gradients(importer.files.__contains__) as gradients,
        recording_gradients() as differentiations,
        tf.Graph().as_default(),
        recording_sessions() as sessions,
        determinism(False),  # or random ops would need seeds, which their copies get later
        importer.active(),
        importer.user_errors(),
    ):
        function = _function(importer, call.name)
        fields = Placeholders(specs)
        returned = call_function(function, fields, training, call.params, label)
        inputs, results = {**fields.made, **returned.inputs}, returned.results
        streaming = {key: value for key, (value, _) in returned.streaming.items()}
        built = {**results, **streaming, **returned.ops, **inputs}
        scratch = next(iter(built.values())).graph
        if misplaced := [key for key, made in built.items() if made.graph is not scratch]:
            raise InputError(
                f"{label}: {name_some(misplaced)} is in a different tf.Graph from the rest."
            )
        assigned = sessions.values(scratch)
        with scratch.as_default():
            custom = custom_gradients(scratch) if training else {}
            passes = passes_of(differentiations, scratch)
            constraints = _constraints() if training else []
            frozen, penalties = _keras_settings(scratch)
            meta = tf.train.export_meta_graph(graph=scratch, collection_list=_COLLECTIONS)

    def stack(op: str) -> Any:
        try:
            return scratch.get_operation_by_name(op).traceback or ()
        except (KeyError, ValueError):
            return ()

    def place(op: str) -> str:
        return importer.place(stack(op))

    def callers(op: str) -> tuple[tuple[str, int], ...]:
        return tuple((f.filename, f.lineno) for f in stack(op) if f.filename in importer.files)

    def ports(tensors: Mapping[str, tf.Tensor]) -> dict[str, Port]:
        return {key: Port.parse(tensor.name) for key, tensor in tensors.items()}

    def as_traced(gradient: Callable[..., Any], *arguments: Any) -> Any:
        with tensorflow_1(), importer.user_errors():
            return gradient(*arguments)

    own = {key: partial(as_traced, gradient) for key, gradient in gradients.items()}
    code = Code(
        place,
        callers,
        own,
        custom,
        passes=passes,
        returned_ops={key: op.name for key, op in returned.ops.items()},
        runs_only_returned=returned.runs_only_ops,
        constraints=constraints,
        frozen_in_keras=frozen,
        losses_in_keras=penalties,
        ran={op.name for op in sessions.ran if op.graph is scratch},
        assigned=assigned,
    )
    totals = {
        key: (Port.parse(value.name), Port.parse(update.name).node)
        for key, (value, update) in returned.streaming.items()
    }
    graph = ModelGraph(meta, label, code)
    return Trace(graph, importer, fields.given, ports(inputs), ports(results), totals)


def _function(importer: Importer, name: str) -> Callable[..., Any]:
    """Import the user's file and return its function `name`, or raise InputError."""
    module = importer.load()
    function = getattr(module, name, None)
    if not callable(function):
        hint = did_you_mean(name, set(vars(module)) - {name})
        raise InputError(f"{importer.entry} has no function named '{name}'.{hint}")
    return function


def _constraints() -> list[str]:
    """Build an op for each trainable variable with a `constraint` that applies it; return names."""
    with tf.name_scope("graphkit/constraints/"):
        weights = [weight for weight in tf.trainable_variables() if weight.constraint]
        for weight in weights:
            weight.assign(weight.constraint(weight))
    ops = tf.get_default_graph().get_operations() if weights else ()
    return [
        op.name
        for op in ops
        if op.name.startswith("graphkit/constraints/") and op.type.startswith("Assign")
    ]


def _keras_settings(scratch: tf.Graph) -> tuple[list[str], list[Port]]:
    """Return the names of the weights of frozen Keras layers, and the tensors of Keras's penalties.

    `scratch` is the traced graph, and must be the default one.
    """
    if not has_extra():
        return [], []
    from graphkit.tf1_shim.keras_layers import frozen_weights, layer_losses

    return frozen_weights(scratch), [Port.parse(loss.name) for loss in layer_losses(scratch)]
