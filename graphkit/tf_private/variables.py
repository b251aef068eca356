"""Making the usual variable of a `QuickGraph` in a few steps, as the ops that TensorFlow would.

TensorFlow's constructor also serves eager code and functions, and spends most of its time entering
and leaving the scopes that those need.
"""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import handle_data_util, variables
from tensorflow.python.ops.resource_variable_ops import BaseResourceVariable, ResourceVariable

from graphkit.tf_private.building import QuickGraph, graph_to_repeat_in, serialised

_UNUSUAL = ("caching_device", "constraint", "distribute_strategy", "import_scope", "variable_def")


def quick_variables() -> AbstractContextManager[None]:
    """Return a context in which the default graph, a `QuickGraph`, makes variables quickly."""
    return tf.variable_creator_scope(_make_variable)


def _make_variable(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
    """Make the usual variable, and leave any other to `next_creator`.

    The usual one is what `get_variable` asks for: a resource of numbers with a name, a known shape
    and a function for its initial value.
    """
    graph, shape = graph_to_repeat_in(options.get("name")), options.get("shape")
    dtype = options.get("dtype")
    if (
        graph is None
        or graph._container
        or not options.get("use_resource")
        or not callable(options["initial_value"])
        or not (isinstance(shape, tf.TensorShape) and shape.is_fully_defined())
        or not (isinstance(dtype, tf.DType) and dtype.is_numeric)
        or not isinstance(options.get("collections"), list | tuple | set | None)
        or any(options.get(option) is not None for option in _UNUSUAL)
    ):
        return next_creator(**options)
    synchronization, aggregation, trainable = (
        variables.validate_synchronization_aggregation_trainable(
            options["synchronization"],
            options["aggregation"],
            options["trainable"],
            options["name"],
        )
    )
    variable = ResourceVariable.__new__(ResourceVariable)
    with graph.control_dependencies(None):  # which also leaves any loop or branch
        name = graph.full_name(options["name"])
        value = _initial_value(graph, name, dtype, options["initial_value"])
        if not value.shape.is_compatible_with(shape) or value.op._get_control_flow_context():
            return next_creator(**{**options, "initial_value": value})  # which says what is wrong
        parts = _ops_of_variable(graph, name, shape, value)
    parts["handle"]._parent_trackable = weakref.ref(variable)
    BaseResourceVariable.__init__(
        variable,
        **parts,
        initial_value=value,
        shape=shape,
        dtype=dtype,
        name=name + "/",
        handle_name=name,
        unique_id=name,
        trainable=trainable,
        synchronization=synchronization,
        aggregation=aggregation,
        validate_shape=options["validate_shape"],
        in_graph_mode=True,
    )
    collections = options.get("collections")
    collections = [tf.GraphKeys.GLOBAL_VARIABLES] if collections is None else [*collections]
    if trainable:
        collections.append(tf.GraphKeys.TRAINABLE_VARIABLES)
    graph.add_to_collections(collections, variable)
    return variable


def _beside(name: str) -> tf.AttrValue:
    """Return the `_class` attribute that keeps an op on the device of the op called `name`."""
    return tf.AttrValue(list={"s": [f"loc:@{name}".encode()]})


def _initial_value(
    graph: QuickGraph, name: str, dtype: tf.DType, initialize: Callable[[], Any]
) -> tf.Tensor:
    """Build the initial value of the variable `name`, on whichever device that will be."""
    with (
        graph._attr_scope({"_class": _beside(name)}),
        graph.name_scope(name + "/"),
        graph.name_scope("Initializer"),
        graph.device(None),
    ):
        return ops.convert_to_tensor(initialize(), dtype, "initial_value")


def _ops_of_variable(
    graph: QuickGraph, name: str, shape: tf.TensorShape, value: tf.Tensor
) -> dict[str, Any]:
    """Build the ops of the variable `name`, and return them by their keywords in its class."""
    typed = [("dtype", tf.AttrValue(type=value.dtype.as_datatype_enum).SerializeToString())]
    described = {
        "_class": _beside(name),
        "shape": tf.AttrValue(shape=shape.as_proto()),
        "shared_name": tf.AttrValue(s=name.encode()),
        "debug_name": tf.AttrValue(s=f"{name}/".encode()),
    }
    handle = graph.add_op("VarHandleOp", name, (), [*typed, *serialised(described)]).outputs[0]
    handle._handle_data = handle_data_util.get_resource_handle_data(handle)
    handle._name, handle._unique_id = name + ":0", name

    def reserved(*parts: str) -> str:
        """Reserve a scope in the variable's, and then a name in that, and return the last."""
        graph._name_stack = name
        for part in parts:
            graph._name_stack = graph.unique_name(part)
        return graph._name_stack

    with graph.name_scope(name + "/"):  # on leaving, it undoes what `reserved` does
        check = reserved("IsInitialized", "VarIsInitializedOp")
        is_initialized = graph.add_op("VarIsInitializedOp", check, [handle], ())
        assignment = reserved("Assign")
        with graph.colocate_with(None, ignore_existing=True), graph.device(handle.device):
            safe = variables._try_guard_against_uninitialized_dependencies(name + "/", value)
            initializer = graph.add_op("AssignVariableOp", assignment, [handle, safe], typed)
        reading = reserved("Read", "ReadVariableOp")
        with graph.device(handle.device):
            read = graph.add_op("ReadVariableOp", reading, [handle], typed)
    return {
        "handle": handle,
        "initializer_op": initializer,
        "is_initialized_op": is_initialized.outputs[0],
        "graph_element": read.outputs[0],
    }
