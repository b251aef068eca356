"""Running a user's function once in a scratch graph, as TensorFlow 1 would have.

Every trace imports the files afresh. Graphs built at import are then part of it, and what one
trace leaves in a module, such as a counter that numbers layers, cannot rename another's variables.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.graphdef.merging import merged
from graphkit.graphdef.model_graph import Code, ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.tables import with_constant_tables
from graphkit.imported.source.calling import call_function
from graphkit.imported.source.gradients import custom_gradients, passes_of
from graphkit.imported.source.keras_file import FUNCTION, KerasFile
from graphkit.imported.source.placeholders import Placeholders, Spec
from graphkit.tf1_shim.behaviour import capture_user_gradients, isolated_process_state, tensorflow_1
from graphkit.tf1_shim.estimators import MODES, converting_categories
from graphkit.tf1_shim.extra import has_extra
from graphkit.tf1_shim.importer import Importer
from graphkit.tf1_shim.recording import recording_gradients, recording_sessions
from graphkit.tower.determinism import determinism

_KEYS = tf.GraphKeys
_COLLECTIONS = [
    *(_KEYS.GLOBAL_VARIABLES, _KEYS.LOCAL_VARIABLES, _KEYS.TRAINABLE_VARIABLES),
    *(_KEYS.METRIC_VARIABLES, _KEYS.GLOBAL_STEP, _KEYS.UPDATE_OPS, _KEYS.TRAIN_OP),
    *(_KEYS.LOSSES, _KEYS.REGULARIZATION_LOSSES, _KEYS.WHILE_CONTEXT, _KEYS.COND_CONTEXT),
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
    #: All the fields that the call chose from, if it did not take them by its parameters' names.
    offered: Mapping[str, Spec] | None
    #: Whether an Estimator's outputs are still to be traced, in its mode for predicting.
    predicts_apart: bool
    #: Whether the loss was left out, because only the outputs were wanted.
    is_partial: bool


@dataclass(frozen=True)
class Call:
    """The function `name` in `file`, and the settings that decide the graph that it builds.

    If `name` is empty, the file is a whole Keras model.
    """

    file: Path
    name: str
    root: Path  # the folder from which the file's own imports are found
    seed: int  # for Python's and NumPy's generators
    params: Mapping[str, Any]  # `model.params`
    params_from: str | None
    conventions: int  # `model.conventions`


def trace(call: Call, specs: Mapping[str, Spec], training: bool, partial: bool = False) -> Trace:
    """Import a user's file, call its function on placeholders, and return the graph that it builds.

    `specs` describes a placeholder for each data field, and is matched to the parameters by name.
    `training` is passed as `is_training` or `training`. If `partial`, only the outputs are wanted.
    """
    mode, fields = MODES.TRAIN if training else MODES.EVAL, Placeholders(specs, partial)
    try:
        traced = _trace_mode(call, fields, mode)
    except InputError as error:
        # An Estimator's features may be one tensor, and only its code knows.
        if not (fields.could_be_one_tensor and error.__cause__):
            raise
        fields = Placeholders(specs, partial, as_one_tensor=True)
        try:
            traced = _trace_mode(call, fields, mode)
        except InputError:
            raise error from error.__cause__
    if not traced.predicts_apart:
        return traced
    again = Placeholders(specs, partial, fields.as_one_tensor)
    return _with_outputs(traced, _trace_mode(call, again, MODES.PREDICT))


def _with_outputs(scoring: Trace, predicting: Trace) -> Trace:
    """Return an Estimator's trace for evaluation, joined with its trace for prediction."""
    first, second, prefix = scoring.graph, predicting.graph, "predict/"
    assert first.code and second.code
    shared = {*second.variables, *(port.node for port in predicting.inputs.values())}
    codes = first.code, second.code

    def place(op: str) -> str:
        return codes[op.startswith(prefix)].place(op.removeprefix(prefix)) or codes[1].place(op)

    meta = merged(first.meta, second.meta, prefix, shared)
    outputs = {
        name: port if port.node in shared else Port(prefix + port.node, port.output)
        for name, port in predicting.results.items()
    }
    return replace(
        scoring,
        graph=ModelGraph(meta, first.label, replace(first.code, place=place)),
        given={**predicting.given, **scoring.given},
        inputs={**predicting.inputs, **scoring.inputs},
        results={**outputs, **scoring.results},
    )


def _trace_mode(call: Call, fields: Placeholders, mode: str) -> Trace:
    """Trace one call of the function on `fields`, in one of `MODES`."""
    label, training = f"{call.file}:{call.name}".removesuffix(":"), mode == MODES.TRAIN
    importer = (
        Importer(call.file, call.name, call.root, call.conventions)
        if call.name
        else KerasFile(call.file, not fields.only_predicts)
    )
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
        converting_categories(fields.without_padding),
    ):
        module = importer.load()
        function = _attribute(module, call.name or FUNCTION, importer.entry)
        params = _params(module, call, function)
        returned = call_function(function, fields, mode, params, label, call.conventions)
        own_inputs = fields.feeding(returned.inputs)
        inputs, results = {**fields.made, **own_inputs}, returned.results
        streaming = {key: value for key, (value, _) in returned.streaming.items()}
        built = {**results, **streaming, **returned.ops, **inputs}
        scratch = returned.graph
        if misplaced := [key for key, made in built.items() if made.graph is not scratch]:
            raise InputError(
                f"{label}: {name_some(misplaced)} is in a different tf.Graph from the rest."
            )
        assigned = sessions.values(scratch)
        with scratch.as_default():
            custom = custom_gradients(scratch) if training else {}
            passes = passes_of(differentiations, scratch)
            constraints = _constraints() if training else []
            keras_settings = _keras_settings(scratch, results.get("loss"))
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
        ignores_averages=returned.ignores_averages,
        constraints=constraints,
        ran={op.name for op in sessions.ran if op.graph is scratch},
        assigned=assigned,
        **keras_settings,
    )
    totals = {
        key: (Port.parse(value.name), Port.parse(update.name).node)
        for key, (value, update) in returned.streaming.items()
    }
    return Trace(
        with_constant_tables(ModelGraph(meta, label, code)),
        importer,
        fields.given,
        ports(inputs),
        ports(results),
        totals,
        fields.specs if fields.sees_all else None,
        returned.predicts_apart,
        fields.left_out_loss,
    )


def _attribute(module: ModuleType, name: str, file: Path, kinds: Any = Callable) -> Any:
    """Return what is called `name` in `module`, the user's `file`, if it is one of `kinds`."""
    if not isinstance(found := getattr(module, name, None), kinds):
        hint = did_you_mean(name, set(vars(module)) - {name})
        what = "function" if kinds is Callable else "dictionary or function"
        raise InputError(f"{file} has no {what} named '{name}'.{hint}")
    return found


def _params(module: ModuleType, call: Call, function: Callable[..., Any]) -> dict[str, Any]:
    """Return `model.params`, on top of those that `model.params_from` names in the user's file.

    Without that key, a function that takes `params` gets the file's own `params` or `PARAMS`.
    """
    usual = ("params", "PARAMS") if "params" in inspect.signature(function).parameters else ()
    names = (name for name in usual if isinstance(getattr(module, name, None), Mapping))
    if (name := call.params_from or next(names, None)) is None:
        return dict(call.params)
    found = _attribute(module, name, call.file, (Mapping, Callable))
    made = found() if callable(found) else found
    return {**(made if isinstance(made, Mapping) else made.values()), **call.params}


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


def _keras_settings(scratch: tf.Graph, loss: tf.Tensor | None) -> dict[str, Any]:
    """Return the fields of `Code` that are about Keras, by name; none without the extra `tf1`.

    `scratch` is the traced graph, and must be the default one. `loss` is the function's.
    """
    if not has_extra():
        return {}
    from graphkit.tf1_shim import keras_layers

    penalties = [] if loss is None else keras_layers.lacking_penalties(loss)
    return {
        "frozen_in_keras": keras_layers.frozen_weights(scratch),
        "losses_in_keras": [Port.parse(penalty.name) for penalty in penalties],
        "keras_optimizer_variables": keras_layers.optimizer_variables(scratch),
    }
