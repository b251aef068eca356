"""A graph that repeats the ops it has built before, without checking their arguments again.

TensorFlow spends most of an op's building time on turning its arguments into attributes. A model
makes the same few hundred calls again and again, with other tensors. So the first call of each kind
goes through TensorFlow, with all its checks and errors, and later ones reuse its attributes. The
graph comes out the same, node for node.
"""

import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import op_callbacks, op_def_library, ops
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.util import tf_stack

_PLAIN_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
_LARGEST_REMEMBERED = 64  # elements of an array, or of a list of numbers

#: An op's attributes, as pairs of a name and a serialised AttrValue.
Attributes = Sequence[tuple[str, bytes]]

_apply_op, _create_constant = op_def_library._apply_op_helper, ops._create_graph_constant
_lock, _open_graphs = threading.Lock(), set[tf.Graph]()


class _Recipe(NamedTuple):
    """What TensorFlow worked out for one kind of call to an op's Python function."""

    #: The keyword of each input, with the dtype to convert it to if it is not a tensor yet.
    inputs: Sequence[tuple[str, tf.DType | None]]
    attributes: Attributes
    converts: bool
    output_structure: Sequence[int | None]
    is_stateful: bool


class _Unusual(Exception):
    """A call has an argument that cannot be compared with an earlier call's."""


class QuickGraph(tf.Graph):
    """The graph that `quick_graph` opens. Outside that block it is like any other."""

    def __init__(self) -> None:
        super().__init__()
        self.recipes: dict[Hashable, _Recipe] = {}
        self.constants: dict[Hashable, Attributes] = {}
        #: The inputs and attributes of the last op that TensorFlow itself has built.
        self.last_built: tuple[Sequence[tf.Tensor], Mapping[str, tf.AttrValue]] = [], {}

    def add_op(
        self, op_type: str, name: str, inputs: Sequence[Any], attributes: Attributes
    ) -> tf.Operation:
        """Add an op under its full and unused `name`, within the scopes that are in force.

        `inputs` has a tensor, or a list of tensors, for each input of the op's definition.
        """
        tensors: list[tf.Tensor] = []
        with self._c_graph.get() as graph:
            draft = c_api.TF_NewOperation(graph, op_type, name)
        for given in inputs:
            if isinstance(given, list | tuple):
                c_api.TF_AddInputList(draft, [tensor._as_tf_output() for tensor in given])
                tensors += given
            else:
                c_api.TF_AddInput(draft, given._as_tf_output())
                tensors.append(given)
        if self._control_dependencies_stack:
            for earlier in self._control_dependencies_for_inputs({t.op for t in tensors}):
                c_api.TF_AddControlInput(draft, earlier._c_op)
        for key, value in attributes:
            c_api.TF_SetAttrValueProto(draft, key, value)
        try:
            finished = c_api.TF_FinishOperation(draft)
        except tf.errors.InvalidArgumentError as error:  # the inputs' shapes do not fit
            raise ValueError(error.message) from None
        c_api.TF_SetOpStackTrace(finished, tf_stack.extract_stack(stacklevel=2))
        op = tf.Operation(finished, ops.SymbolicTensor)
        op._init(self)
        op._original_op = self._default_original_op
        op._control_flow_post_processing(tensors)
        self._create_op_helper(op)
        return op

    def full_name(self, name: str) -> str:
        """Reserve and return the name for a new op. One that ends in a slash is already full."""
        return name[:-1] if name[-1] == "/" else self.unique_name(name)

    def _create_op_internal(self, op_type: str, inputs: Any, *rest: Any, **named: Any) -> Any:
        op = super()._create_op_internal(op_type, inputs, *rest, **named)
        self.last_built = inputs, named.get("attrs") or {}
        return op


@contextmanager
def quick_graph() -> Iterator[QuickGraph]:
    """Yield a new graph, which is the default one in the block, and builds ops quickly there.

    Two of TensorFlow's functions are replaced while any such block is open. For every other graph
    the replacements only pass the call on.
    """
    graph = QuickGraph()
    with _lock:
        _open_graphs.add(graph)
        op_def_library._apply_op_helper, ops._create_graph_constant = _repeat_op, _repeat_constant
    try:
        with graph.as_default():
            yield graph
    finally:
        graph.recipes.clear()
        graph.constants.clear()
        with _lock:
            _open_graphs.remove(graph)
            if not _open_graphs:
                op_def_library._apply_op_helper = _apply_op
                ops._create_graph_constant = _create_constant


def graph_to_repeat_in(name: object) -> QuickGraph | None:
    """Return the default graph, or None if an op called `name` must be left to TensorFlow."""
    graph = ops.get_default_graph()
    is_plain = isinstance(name, str) and _PLAIN_NAME.fullmatch(name)
    if not is_plain or graph not in _open_graphs or graph.finalized:
        return None
    # A loop or a branch adds ops of its own, which it names after the one that is being built.
    is_watched = graph._control_flow_context or op_callbacks.should_invoke_op_callbacks()
    return None if is_watched else graph


def serialised(attributes: Mapping[str, tf.AttrValue]) -> Attributes:
    return [(key, value.SerializeToString()) for key, value in attributes.items()]


def _repeat_op(op_type: str, name: str | None = None, **arguments: Any) -> tuple[Any, ...]:
    """Stand in for the function through which every op's Python function builds its op.

    Returns the structure of the outputs, whether the op is stateful, the op, and its outputs.
    """
    name = name or op_type
    graph = graph_to_repeat_in(name)
    kind = _kind_of_call(graph, arguments.values()) if graph else None
    if graph is None or kind is None:
        return _apply_op(op_type, name, **arguments)
    key = op_type, *arguments, kind
    if (recipe := graph.recipes.get(key)) is None:
        before = graph.version
        result = _apply_op(op_type, name, **arguments)
        if recipe := _recipe_of(graph, arguments, result, graph.version - before):
            graph.recipes[key] = recipe
        return result
    name = graph.full_name(name)
    if recipe.converts:
        with graph.name_scope(name + "/"):
            inputs = [
                ops.convert_to_tensor(arguments[word], dtype, word) if dtype else arguments[word]
                for word, dtype in recipe.inputs
            ]
    else:
        inputs = [arguments[word] for word, _ in recipe.inputs]
    op = graph.add_op(op_type, name, inputs, recipe.attributes)
    return recipe.output_structure, recipe.is_stateful, op, op.outputs


def _recipe_of(
    graph: QuickGraph, arguments: Mapping[str, Any], result: tuple[Any, ...], op_count: int
) -> _Recipe | None:
    """Return how to repeat the call that has just built `op_count` ops, or None if it is unusual.

    A usual call builds its own op, and one more for each input that is not a tensor yet.
    """
    output_structure, is_stateful, op, _ = result
    tensors, attributes = graph.last_built
    inputs: list[tuple[str, tf.DType | None]] = []
    position = 0
    for declared in op.op_def.input_arg:
        if declared.is_ref or declared.name not in arguments:
            return None
        given = arguments[declared.name]
        if declared.number_attr or declared.type_list_attr:
            if any(type(each) is not ops.SymbolicTensor for each in given):
                return None
            inputs.append((declared.name, None))
            position += len(given)
        elif given is tensors[position] or not isinstance(given, tf.Tensor):
            dtype = None if given is tensors[position] else tensors[position].dtype
            inputs.append((declared.name, dtype))
            position += 1
        else:
            return None
    converted = sum(dtype is not None for _, dtype in inputs)
    if op_count != converted + 1:
        return None
    return _Recipe(inputs, serialised(attributes), converted > 0, output_structure, is_stateful)


def _repeat_constant(
    value: Any, dtype: Any, shape: Any, name: str | None, verify_shape: bool, allow_broadcast: bool
) -> tf.Tensor:
    """Stand in for the function that builds every constant of a graph."""
    wanted = "Const" if name is None else name
    graph = graph_to_repeat_in(wanted)
    # With no graph to belong to, tensors and variables are unusual: their values would count.
    key = _kind_of_call(None, (value, dtype, shape, verify_shape, allow_broadcast))
    if graph and key and (attributes := graph.constants.get(key)):
        return graph.add_op("Const", graph.full_name(wanted), (), attributes).outputs[0]
    tensor = _create_constant(value, dtype, shape, name, verify_shape, allow_broadcast)
    if graph and key:
        graph.constants[key] = serialised(graph.last_built[1])
    return tensor


def _kind_of_call(graph: QuickGraph | None, values: Any) -> Hashable | None:
    """Return a key that is equal for arguments that give the same attributes, or None if unsure."""
    try:
        return tuple([_kind_of(value, graph) for value in values])
    except _Unusual:
        return None


def _kind_of(value: Any, graph: QuickGraph | None) -> Hashable:
    """Return the key of one argument. Of a tensor or variable in `graph`, only the dtype counts."""
    cls: type = type(value)
    if cls is ops.SymbolicTensor or cls is ResourceVariable:
        if value.graph is not graph:
            raise _Unusual
        return cls, value.dtype.as_datatype_enum
    if cls is list or cls is tuple:
        if len(value) > _LARGEST_REMEMBERED:
            raise _Unusual
        return cls, *[_kind_of(each, graph) for each in value]
    if content := _CONTENTS.get(cls):
        return cls, content(value)  # the class tells 1 from 1.0 and True
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        if cls is not np.ndarray and not isinstance(value, np.generic):
            raise _Unusual  # a subclass, such as a masked array
        if value.size <= _LARGEST_REMEMBERED:
            return cls, value.dtype.str, value.shape, value.tobytes()
    raise _Unusual


_CONTENTS: dict[type, Callable[[Any], Hashable]] = {
    type(None): bool,
    bool: bool,
    int: int,
    float: float.hex,  # or -0.0 would equal 0.0
    str: str,
    bytes: bytes,
    tf.DType: lambda dtype: dtype.as_datatype_enum,
    tf.TensorShape: lambda shape: None if shape.rank is None else tuple(shape.as_list()),
}
