"""Running a user's function once in a scratch graph, as TensorFlow 1 would have.

Every trace imports the files afresh. Graphs built at import are then part of it, and what one
trace leaves in a module, such as a counter that numbers layers, cannot rename another's variables.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.graphdef.model_graph import Code, CustomGradient, ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.tensors import Shape
from graphkit.imported.fields import missing_fields_message
from graphkit.tf1_shim.behaviour import capture_user_gradients, isolated_process_state, tensorflow_1
from graphkit.tf1_shim.importer import Importer
from graphkit.tf1_shim.old_tensorflow import BYTES, has_extra
from graphkit.tf1_shim.overlay import replaced
from graphkit.tf_private import BaseSession, get_gradient_function
from graphkit.tower.determinism import determinism

MODE_NAMES = ("is_training", "training")
_KEYS = tf.GraphKeys
_COLLECTIONS = [
    *(_KEYS.GLOBAL_VARIABLES, _KEYS.LOCAL_VARIABLES, _KEYS.TRAINABLE_VARIABLES),
    *(_KEYS.METRIC_VARIABLES, _KEYS.GLOBAL_STEP, _KEYS.UPDATE_OPS, _KEYS.TRAIN_OP),
    *(_KEYS.LOSSES, _KEYS.REGULARIZATION_LOSSES, _KEYS.WHILE_CONTEXT, _KEYS.COND_CONTEXT),
]


class Spec(NamedTuple):
    """A placeholder's shape (batch axis included) and dtype, and the dtype stored in the data."""

    shape: Shape | None
    dtype: str
    stored_as: str = ""


class MissingFields(InputError):
    """The error for required parameters, `names`, that match no field of the data."""

    def __init__(self, label: str, names: list[str], known: Mapping[str, Any]) -> None:
        super().__init__(missing_fields_message(label, names, known))
        self.names = names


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
    #: The source line of each call to `Session.run` that the code made.
    session_runs: list[str]


def trace(
    file: Path, name: str, root: Path, specs: Mapping[str, Spec], training: bool, seed: int
) -> Trace:
    """Import `file`, call its function `name` on placeholders, and return the graph that it builds.

    `root` is the folder from which the file's own imports are found. `specs` describes a
    placeholder for each data field, and is matched to the parameters by name. `training` is passed
    as `is_training` or `training`. `seed` seeds Python's and NumPy's generators during the call.
    """
    label, importer = f"{file}:{name}", Importer(file, name, root)
    runs: list[str] = []
    with (
        tensorflow_1(),
        isolated_process_state(seed),
        capture_user_gradients(importer.files.__contains__) as gradients,
        _noting_runs(lambda: runs.append(importer.here())),
        tf.Graph().as_default(),
        determinism(False),  # or random ops would need seeds, which their copies get later
        importer.active(),
        importer.user_errors(),
    ):
        function = _function(importer, name)
        parameters = _parameters(function, specs, label)
        given = {key: specs.get(key) for key in parameters if key not in MODE_NAMES}
        fed = {key: _placeholder(key, spec) for key, spec in given.items() if spec}
        returned = function(**fed, **{key: training for key in parameters if key in MODE_NAMES})
        inputs, results = _tensors(returned, fed, label)
        scratch = next(iter(results.values())).graph
        if misplaced := [key for key, t in (results | inputs).items() if t.graph is not scratch]:
            raise InputError(
                f"{label}: {name_some(misplaced)} is in a different tf.Graph from the rest."
            )
        with scratch.as_default():
            custom = _custom_gradients(scratch) if training else {}
            unapplied = _unapplied_settings(scratch) if training else ()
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
    graph = ModelGraph(meta, label, Code(place, callers, own, custom, *unapplied))
    return Trace(graph, importer, given, ports(inputs), ports(results), runs)


def _placeholder(field: str, spec: Spec) -> tf.Tensor:
    """Make a field's placeholder, and add it to the collection `BYTES` if the data is uint8."""
    placeholder = tf.placeholder(spec.dtype, spec.shape, f"graphkit/{field}")
    if spec.stored_as == "uint8":
        tf.add_to_collection(BYTES, placeholder)
    return placeholder


def _function(importer: Importer, name: str) -> Callable[..., Any]:
    """Import the user's file and return its function `name`, or raise InputError."""
    module = importer.load()
    function = getattr(module, name, None)
    if not callable(function):
        hint = did_you_mean(name, set(vars(module)) - {name})
        raise InputError(f"{importer.entry} has no function named '{name}'.{hint}")
    return function


def _parameters(function: Callable[..., Any], specs: Mapping[str, Spec], label: str) -> list[str]:
    """Return the names of the function's parameters that can be passed by keyword.

    Raise `MissingFields` if a required one is neither in `specs` nor the training flag. `specs` is
    keyed by field name, and `label` names the function in errors.
    """
    declared = inspect.signature(function).parameters.values()
    named = [p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    required = [p.name for p in named if p.default is p.empty and p.name not in MODE_NAMES]
    if missing := [key for key in required if key not in specs]:
        raise MissingFields(label, missing, specs)
    return [parameter.name for parameter in named]


def _tensors(
    returned: Any, fed: Mapping[str, tf.Tensor], label: str
) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]:
    """Check what the user's function `returned`, and return (inputs, results), each by name.

    The inputs are the placeholders in `fed`, and those that it returned under "inputs". `label`
    names the function in errors. `returned` must map result names to tensors or variables, where
    None is skipped; otherwise this raises InputError. `fed` and the inputs are keyed by field name.
    """
    example = 'Return a dictionary, such as {"loss": loss, "logits": logits}.'
    if not isinstance(returned, Mapping) or not returned.keys() - {"inputs"}:
        raise InputError(
            f"{label} returns {type(returned).__name__}, with no named result. {example}"
        )
    own = returned.get("inputs", {})
    if not isinstance(own, Mapping):
        raise InputError(f'{label}: "inputs" must be a dictionary from field to placeholder.')
    results = {
        key: value for key, value in returned.items() if key != "inputs" and value is not None
    }
    for key, value in (*own.items(), *results.items()):
        if not isinstance(key, str) or not isinstance(value, tf.Tensor | tf.Variable):
            raise InputError(
                f"{label} returns {type(value).__name__} as {key!r}. Give each tensor a key of its "
                "own, and leave out the rest: graphkit makes the training op itself."
            )
    return {**fed, **own}, {key: tf.convert_to_tensor(value) for key, value in results.items()}


def _custom_gradients(scratch: tf.Graph) -> dict[str, CustomGradient]:
    """Build each `tf.custom_gradient`'s backward pass in `scratch`, and return them by op name.

    The gradient functions capture tensors of the scratch graph, so they have to run there.
    """
    found = {}
    for op in scratch.get_operations():
        if op.type == "IdentityN" and "_gradient_op_type" in op.node_def.attr:
            with scratch.control_dependencies(None), tf.name_scope(f"{op.name}/backward"):
                arguments = [tf.placeholder(output.dtype, output.shape) for output in op.outputs]
                results = get_gradient_function(op)(op, *arguments)
                tensors = [None if r is None else tf.convert_to_tensor(r) for r in results]
            ports = [None if tensor is None else Port.parse(tensor.name) for tensor in tensors]
            found[op.name] = CustomGradient([argument.op.name for argument in arguments], ports)
    return found


def _unapplied_settings(scratch: tf.Graph) -> tuple[list[str], ...]:
    """Find the constraints and Keras settings that only the user's own training loop would apply.

    Return three lists of op names: trainable weights with a constraint, weights of frozen Keras
    layers, and Keras's loss terms. Without the extra `tf1`, the tuple holds only the first.
    `scratch` is the traced graph, and must be the default one.
    """
    constrained = [weight.op.name for weight in tf.trainable_variables() if weight.constraint]
    if not has_extra():
        return (constrained,)
    from graphkit.tf1_shim.keras_layers import frozen_weights, layer_losses

    return constrained, frozen_weights(scratch), layer_losses(scratch)


def _noting_runs(note: Callable[[], None]) -> AbstractContextManager[None]:
    """Return a context manager within which every `Session.run` first calls `note`."""
    run = BaseSession.run

    def noted(*arguments: Any, **options: Any) -> Any:
        note()
        return run(*arguments, **options)

    return replaced(BaseSession, {"run": noted})
