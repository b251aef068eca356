"""A GraphDef as plain Python: its ops, edges, shapes and devices.

The graph is only parsed, never imported. So it may hold ops that this TensorFlow lacks, and none of
its ops can run.
"""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import tensorflow.compat.v1 as tf

from graphkit.graphdef.tensors import UNPLACED, Shape
from graphkit.tf_private import op_definition
from graphkit.weights.frozen import VARIABLE_OPS
from graphkit.weights.wiring import FORWARDS

#: Ops that change the variable that is their first input.
_WRITES = re.compile(r"Assign\w*|(Resource)?((Sparse)?Apply|Scatter(?!Nd$|NdNonAliasing))\w+")
_ARGUMENT = "_Arg"


class Port(NamedTuple):
    """A tensor, given by its op's name and its index among that op's outputs."""

    node: str
    output: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a tensor name such as "conv/Relu:1". A name without an index means output 0."""
        node, colon, index = text.rpartition(":")
        return cls(node, int(index)) if colon and index.isdecimal() else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.output}" if self.output else self.node


@dataclass(frozen=True, slots=True)
class Node:
    """One op of a graph. `inputs` are its data inputs, and `controls` name its control inputs."""

    name: str
    op: str
    inputs: tuple[Port, ...]
    controls: tuple[str, ...]
    proto: Any  # the NodeDef

    def attribute(self, name: str) -> Any:
        """Return the AttrValue called `name`, else the op's default for it, else None."""
        if name in self.proto.attr:
            return self.proto.attr[name]
        definition = op_definition(self.op)
        declared = definition.attr if definition else ()
        defaults = (
            a.default_value for a in declared if a.name == name and a.HasField("default_value")
        )
        return next(defaults, None)


class GraphView:
    """A read-only index of a GraphDef's top level, or of the body of one of its functions.

    `nodes` holds the ops by name, `functions` a view of each library function by name, and
    `arguments` the names of a function body's arguments in order.
    """

    def __init__(
        self, graph_def: tf.GraphDef, functions: Mapping[str, "GraphView"] | None = None
    ) -> None:
        self.nodes = {proto.name: _node(proto) for proto in graph_def.node}
        self.arguments = [name for name, node in self.nodes.items() if node.op == _ARGUMENT]
        bodies: dict[str, GraphView] = {}
        self.functions = bodies if functions is None else functions
        bodies |= {
            function.signature.name: GraphView(_as_graph(function), bodies)
            for function in graph_def.library.function
        }
        self._written: dict[str, list[str]] = {}

    # Edges

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """Return `names` and all the ops that they depend on, through data or control edges."""

        def sources(name: str) -> list[str]:
            node = self.nodes[name]
            return [*(port.node for port in node.inputs), *node.controls]

        return self._closure(names, sources)

    def descendants(self, names: Iterable[str]) -> set[str]:
        """Return `names` and all the ops that depend on them, through data or control edges."""
        return self._closure(names, lambda name: self.consumers.get(name, ()))

    def users(self, names: Iterable[str]) -> set[str]:
        """Return `names` and all the ops that depend on their values, through data edges alone."""

        def takers(name: str) -> list[str]:
            near = (self.nodes[user] for user in self.consumers.get(name, ()))
            return [node.name for node in near if any(port.node == name for port in node.inputs)]

        return self._closure(names, takers)

    @functools.cached_property
    def consumers(self) -> dict[str, list[str]]:
        """A map from each op to the ops that have it as a data or control input, if any do."""
        consumers = defaultdict(list)
        for node in self.nodes.values():
            for source in (*(port.node for port in node.inputs), *node.controls):
                consumers[source].append(node.name)
        return dict(consumers)

    def _closure(self, names: Iterable[str], near: Callable[[str], Iterable[str]]) -> set[str]:
        """Return `names` and every op reached from them by repeatedly applying `near`.

        `near` gives an op's neighbours. Names that the graph lacks are skipped.
        """
        found: set[str] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if name not in found and name in self.nodes:
                found.add(name)
                pending += near(name)
        return found

    # Tensors

    def shape(self, port: Port) -> Shape | None:
        """Return a tensor's static shape, or None if the file does not record its rank."""
        node = self.nodes.get(port.node)
        if node is None:
            return None
        attributes = node.proto.attr
        if "_output_shapes" in attributes:
            shapes = attributes["_output_shapes"].list.shape
            return shape_of(shapes[port.output]) if port.output < len(shapes) else None
        if node.op == "Const":
            return shape_of(attributes["value"].tensor.tensor_shape)
        if node.op.startswith("Placeholder") and "shape" in attributes:
            # Old graphs store an unknown shape as a scalar shape.
            return shape_of(attributes["shape"].shape) or None
        return None

    def dtype(self, port: Port) -> tf.DType | None:
        """Return a tensor's dtype, or None if the op, its type or that output is unknown."""
        node = self.nodes.get(port.node)
        definition = op_definition(node.op) if node else None
        if node is None or definition is None:
            return None
        index = port.output
        for output in definition.output_arg:
            types = _argument_types(node, output)
            if index < len(types):
                return dtype_of(types[index])
            index -= len(types)
        return None

    def bytes(self, port: Port) -> int | None:
        """Return a tensor's size in bytes, or None if unknown. An open first axis counts as 1."""
        count, dtype = element_count(self.shape(port)), self.dtype(port)
        return None if count is None or dtype is None else count * element_bytes(dtype)

    # Variables

    @functools.cached_property
    def variables(self) -> dict[str, Node]:
        """The variable ops, by name."""
        return {name: node for name, node in self.nodes.items() if node.op in VARIABLE_OPS}

    def origin(self, port: Port) -> Node | None:
        """Return the op that made a tensor, before any that only pass it on, such as Identity.

        The result is None if the graph lacks one of those ops.
        """
        node, passed = self.nodes.get(port.node), set()
        while node and node.op in FORWARDS and node.inputs and node.name not in passed:
            passed.add(node.name)
            node = self.nodes.get(node.inputs[0].node)
        return node

    def variable_behind(self, port: Port) -> str | None:
        """Return the name of the variable or function argument that is a tensor's `origin`."""
        node = self.origin(port)
        return node.name if node and (node.op in VARIABLE_OPS or node.op == _ARGUMENT) else None

    def written_by(self, name: str) -> list[str]:
        """Return the variables that op `name` changes, itself or in a function that it calls."""
        if name not in self._written and (node := self.nodes.get(name)):
            self._written[name] = []  # a function may call itself
            ports = list(node.inputs[:1]) if writes_first_input(node.op) else []
            for body in self.called_directly_by(node):
                # An If's predicate precedes the arguments, so they are matched from the end.
                given = dict(zip(reversed(body.arguments), reversed(node.inputs), strict=False))
                inside = {variable for inner in body.nodes for variable in body.written_by(inner)}
                ports += [port for argument, port in given.items() if argument in inside]
            self._written[name] = [v for port in ports if (v := self.variable_behind(port))]
        return self._written.get(name, [])

    # Functions

    def called_directly_by(self, node: Node) -> list["GraphView"]:
        """Return the bodies of the library functions that `node` itself calls."""
        if not self.functions:
            return []
        names = [node.op]
        for attribute in _function_attributes(node.op):
            if value := node.attribute(attribute):
                names += [value.func.name, *(function.name for function in value.list.func)]
        return [self.functions[name] for name in names if name in self.functions]

    def called_by(self, node: Node) -> list["GraphView"]:
        """Return the body of each function that `node` calls at any depth, once each."""
        found = dict.fromkeys(self.called_directly_by(node))
        pending = list(found)
        while pending:
            for inner in pending.pop().nodes.values():
                new = [body for body in self.called_directly_by(inner) if body not in found]
                found |= dict.fromkeys(new)
                pending += new
        return list(found)

    # Devices

    @functools.cached_property
    def devices(self) -> dict[str, str]:
        """The device on which each op will run, by op name, or `UNPLACED` if it has none.

        An op that takes a variable's handle runs on that variable's device, whatever it requests.
        """
        return {
            name: _canonical(self._device_source(node).proto.device)
            for name, node in self.nodes.items()
        }

    def _device_source(self, node: Node) -> Node:
        """Return the op whose requested device decides where `node` runs.

        That is the variable that it uses, an op that it is colocated with, or else `node` itself.
        """
        if node.op in VARIABLE_OPS and node.proto.device:
            return node
        uses_variable = node.inputs and _takes_handle(node.op)
        if uses_variable and (variable := self.variable_behind(node.inputs[0])):
            return self.nodes[variable]
        if "_class" in node.proto.attr:
            for entry in node.proto.attr["_class"].list.s:
                leader = self.nodes.get(entry.decode(errors="replace").removeprefix("loc:@"))
                if leader and leader.proto.device:
                    return leader
        return node


def shape_of(proto: Any) -> Shape | None:
    """Convert a TensorShapeProto to a tuple with None for unknown sizes; None for unknown rank."""
    return None if proto.unknown_rank else tuple(None if d.size < 0 else d.size for d in proto.dim)


def dtype_of(number: int) -> tf.DType | None:
    """Return the base dtype for a DataType enum value, or None if the value is not a valid one."""
    try:
        return tf.as_dtype(number).base_dtype
    except TypeError:
        return None


def element_count(shape: Shape | None) -> int | None:
    """Return the number of elements in `shape`, or None if that is unknown.

    A first axis of unknown size counts as 1, so the result is then per example.
    """
    if shape is None or None in shape[1:]:
        return None
    return math.prod(size for size in shape if size is not None)


def element_bytes(dtype: tf.DType) -> int:
    """Return the size of one element in bytes, or 0 for strings, resources and variants."""
    return 0 if dtype in (tf.string, tf.resource, tf.variant) else dtype.size


def _node(proto: tf.NodeDef) -> Node:
    inputs = tuple(Port.parse(text) for text in proto.input if not text.startswith("^"))
    controls = tuple(text[1:] for text in proto.input if text.startswith("^"))
    return Node(proto.name, proto.op, inputs, controls, proto)


def _as_graph(function: Any) -> tf.GraphDef:
    """Convert a FunctionDef's body to a GraphDef, with an `_Arg` op for each argument."""
    graph_def = tf.GraphDef()
    shapes = function.attr["_input_shapes"].list.shape
    for index, argument in enumerate(function.signature.input_arg):
        node = graph_def.node.add(name=argument.name, op=_ARGUMENT)
        node.attr["T"].type = argument.type
        node.attr["_output_shapes"].list.shape.extend(shapes[index : index + 1])
    graph_def.node.extend(function.node_def)
    convert_name = input_name_converter(function.node_def)
    for node in graph_def.node:
        node.input[:] = [convert_name(text) for text in node.input]
    return graph_def


def input_name_converter(body: Iterable[tf.NodeDef]) -> Callable[[str], str]:
    """Return a function that converts input names in a function `body` to a graph's form.

    "OP:RESULT:INDEX" becomes "OP:INDEX", counted over all of OP's outputs. Other names are kept.
    """
    protos = {proto.name: proto for proto in body}

    def convert_name(text: str) -> str:
        if not (match := re.fullmatch(r"([^:]+):(\w+):([0-9]+)", text)):
            return text
        proto, first = protos.get(match[1]), 0
        definition = op_definition(proto.op) if proto else None
        for output in definition.output_arg if definition else ():
            if output.name == match[2]:
                break
            first += len(_argument_types(_node(proto), output))
        return f"{match[1]}:{first + int(match[3])}"

    return convert_name


def _argument_types(node: Node, argument: Any) -> Sequence[int]:
    """Return the DataType enum of each tensor in the output ArgDef `argument` of `node`."""
    if argument.type_list_attr:
        listed = node.attribute(argument.type_list_attr)
        return listed.list.type if listed else ()
    typed = node.attribute(argument.type_attr) if argument.type_attr else argument
    counted = node.attribute(argument.number_attr) if argument.number_attr else None
    return [typed.type if typed else 0] * (min(counted.i, 1 << 16) if counted else 1)


@functools.cache
def writes_first_input(op: str) -> bool:
    """Return whether ops of type `op` change the variable that is their first input."""
    return _WRITES.fullmatch(op) is not None or op == "ResourceStridedSliceAssign"


@functools.cache
def _takes_handle(op: str) -> bool:
    """Return whether the first input of op type `op` is a variable reference or resource handle."""
    inputs = list(definition.input_arg) if (definition := op_definition(op)) else []
    return bool(inputs) and (inputs[0].is_ref or inputs[0].type == tf.resource.as_datatype_enum)


@functools.cache
def _function_attributes(op: str) -> list[str]:
    """Return the names of the attributes of op type `op` that hold functions."""
    definition = op_definition(op)
    return [a.name for a in definition.attr if "func" in a.type] if definition else []


@functools.cache
def _canonical(device: str) -> str:
    """Return a device name in its full form, such as `/device:GPU:0` for `/gpu:0`.

    An empty name gives `UNPLACED`, and an invalid one is returned unchanged.
    """
    try:
        return tf.DeviceSpec.from_string(device).to_string() or UNPLACED
    except ValueError:
        return device
