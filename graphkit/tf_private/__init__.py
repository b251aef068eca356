"""Every use of TensorFlow's private modules and methods, apart from those in `tf1_shim/`.

TensorFlow may rename any of these in a new version. `tests/test_tf_private.py` exercises each, so
an upgrade shows at once what has to be ported.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python import pywrap_tfe
from tensorflow.python.client.session import BaseSession as BaseSession, _FetchHandler
from tensorflow.python.client.timeline import Timeline as Timeline
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels, op_callbacks, op_def_registry
from tensorflow.python.framework.ops import get_gradient_function as get_gradient_function
from tensorflow.python.ops import control_flow_util, script_ops
from tensorflow.python.ops.control_flow_ops import CondContext as CondContext
from tensorflow.python.ops.data_flow_ops import StagingArea as StagingArea
from tensorflow.python.ops.variables import PartitionedVariable as PartitionedVariable
from tensorflow.python.training.device_setter import STANDARD_PS_OPS as STANDARD_PS_OPS
from tensorflow.python.util import _pywrap_determinism, deprecation

# Changing ops that are already built


def replace_input(op: tf.Operation, index: int, tensor: tf.Tensor) -> None:
    op._update_input(index, tensor)


def add_control_input(op: tf.Operation, earlier: tf.Operation) -> None:
    op._add_control_input(earlier)


def set_attribute(op: tf.Operation, name: str, value: tf.AttrValue) -> None:
    op._set_attr(name, value)


def set_device(op: tf.Operation, device: str) -> None:
    op._set_device(device)


def set_gradient_function(op: tf.Operation, function: Callable[..., Any]) -> None:
    """Make `tf.gradients` call `function(op, *output_gradients)` for this op alone.

    `function` returns one gradient, or None, for each of the op's inputs.
    """
    op._gradient_function = function


# Building ops


def create_op(
    graph: tf.Graph,
    op_type: str,
    inputs: Sequence[tf.Tensor],
    name: str,
    attributes: Mapping[str, tf.AttrValue],
) -> tf.Operation:
    """Add an op from its raw attributes, without the checks and defaults of its Python wrapper.

    `op_type` is a registered name such as "Conv2D", and `attributes` are keyed by their names in
    its OpDef, such as "strides".
    """
    return graph._create_op_internal(op_type, inputs, name=name, attrs=attributes)


@contextmanager
def op_callback(callback: Callable[..., Any]) -> Iterator[None]:
    """Call `callback` for each op that this thread builds. Nesting the same one adds it once.

    The call is `callback(op_type, inputs, attributes, outputs, op_name=..., graph=...)`. It returns
    tensors to replace `outputs`, or None to keep them.
    """
    if callback in context.context().op_callbacks:
        yield
        return
    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


# Loops and branches


def control_flow_context(owner: tf.Graph | tf.Operation) -> Any:
    """Return the TensorFlow 1 loop or branch that an op is in, or that a graph is building.

    That is the innermost `WhileContext` or `CondContext`, or None outside any.
    """
    return owner._get_control_flow_context()


def set_control_flow_context(graph: tf.Graph, flow_context: Any) -> None:
    graph._set_control_flow_context(flow_context)


@contextmanager
def v1_control_flow() -> Iterator[None]:
    """Make `tf.cond` and `tf.while_loop` build Switch and Merge ops instead of functions."""
    before = control_flow_util.ENABLE_CONTROL_FLOW_V2
    control_flow_util.ENABLE_CONTROL_FLOW_V2 = False
    try:
        yield
    finally:
        control_flow_util.ENABLE_CONTROL_FLOW_V2 = before


def function_body(graph: tf.Graph, name: str) -> tf.Graph | None:
    """Return the graph of a function in `graph`'s library, or None if it was imported."""
    return getattr(graph._get_function(name), "graph", None)


# Registries


@functools.cache
def op_definition(op_type: str) -> Any:
    """Return the OpDef, or None if this TensorFlow lacks the op.

    `op_type` is a registered name such as "Conv2D". The OpDef is a protocol buffer that lists the
    op's `input_arg`, `output_arg` and `attr`.
    """
    return op_def_registry.get(op_type)


def registered_kernels(op_type: str) -> Any:
    """Return the KernelList of an op, for all kinds of device.

    `op_type` is a registered name such as "Conv2D". The list is a protocol buffer whose `kernel`
    has one entry, with a `device_type`, per kernel, and is empty if there is none.
    """
    return kernels.get_registered_kernels_for_op(op_type)


def register_py_func(token: str, function: Callable[..., Any]) -> None:
    """Let `PyFunc` ops with this `token` call `function`. TensorFlow's reference to it is weak.

    `function` gets the op's inputs as positional NumPy values, and returns one array per output.
    """
    script_ops._py_funcs._funcs[token] = function


# Running


def is_deterministic() -> bool:
    """Return whether op determinism is on. The public API can only turn it on."""
    return _pywrap_determinism.is_enabled()


def set_deterministic(on: bool) -> None:
    _pywrap_determinism.enable(on)


def take_in_graph(session: tf.Session) -> None:
    """Hand the graph's new ops to the session and place them, as its next run otherwise would."""
    session._extend_graph()


def prepared(
    session: tf.Session, fetches: Any, fed: Sequence[tf.Tensor] = ()
) -> Callable[..., Any]:
    """Return a function that gives `session.run(fetches)`, with the graph already optimised.

    `Session.make_callable` would look the fetches up by name in every call, and would optimise the
    graph in the first, which would then seem to have waited for its input. `fetches` are tensors
    and ops in any nesting of lists and dicts, and their values come back nested alike. The
    function takes a NumPy array of the right dtype for each tensor in `fed`.
    """
    handler = _FetchHandler(session.graph, fetches, {})
    run = session._make_callable_from_options(
        CallableOptions(
            feed=[tensor.name for tensor in fed],
            fetch=[tensor.name for tensor in handler.fetches()],
            target=[op.name for op in handler.targets()],
        )
    )
    return lambda *values: handler.build_results(session, run(*values))


def find_devices() -> list[bytes]:
    """Return the devices' names, without making the eager context, which a program may set up."""
    return pywrap_tfe.TF_ListPhysicalDevices()


def silence_deprecations() -> None:
    deprecation._PRINT_DEPRECATION_WARNINGS = False


def default_session_config() -> tf.ConfigProto:
    """Return the config of a session that is given none."""
    return context.context().config


@contextmanager
def edited_graph_defs(edit: Callable[[tf.GraphDef], None]) -> Iterator[None]:
    """Within the block, `edit` changes each GraphDef that a graph gives of itself."""
    define = tf.Graph._as_graph_def

    def defined(graph: tf.Graph, *arguments: Any, **named: Any) -> tuple[tf.GraphDef, int]:
        definition, version = define(graph, *arguments, **named)
        edit(definition)
        return definition, version

    tf.Graph._as_graph_def = defined
    try:
        yield
    finally:
        tf.Graph._as_graph_def = define
