"""The placeholders on which a user's function is called, and the types that they get."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Field
from graphkit.errors import InputError
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.tensors import Shape
from graphkit.imported.fields import missing_fields_message
from graphkit.tf1_shim.bytes import BYTES, keeps_values

NAMED_LIKE_LABELS = re.compile(r"label|mask|target|class|^y(_|$)", re.IGNORECASE)
SPARSE = "sparse"


class Spec(NamedTuple):
    """A placeholder's shape (batch axis included) and dtype, and the dtype stored in the data.

    The dtype `SPARSE` asks for a sparse tensor without the padding.
    """

    shape: Shape | None
    dtype: str
    stored_as: str = ""


class MissingFields(InputError):
    """The error for required parameters, `names`, that match no field of the data."""

    def __init__(self, label: str, names: list[str], known: Mapping[str, Any]) -> None:
        super().__init__(missing_fields_message(label, names, known))
        self.names = names


class Placeholders:
    """The placeholders for the data's fields, `specs`, each made when it is first asked for."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self.specs = specs
        #: The spec of each field that was asked for, or None if the data lacks it.
        self.given: dict[str, Spec | None] = {}
        self.made: dict[str, tf.Tensor] = {}

    def require(self, names: Iterable[str], label: str) -> None:
        """Raise `MissingFields` if the data lacks any of `names`. `label` names the function."""
        if missing := [name for name in names if name not in self.specs]:
            raise MissingFields(label, missing, self.specs)

    def get(self, name: str) -> tf.Tensor | tf.SparseTensor | None:
        """Return what the function gets for the field `name`, or None if the data lacks it."""
        self.given[name] = spec = self.specs.get(name)
        if spec is None:
            return None
        if spec.dtype == SPARSE:
            return self.sparse(name)
        return self._placeholder(name, spec.dtype)

    def sparse(self, name: str) -> tf.SparseTensor:
        """Return a field [B, T] without its padding, which its field `NAME_length` marks off."""
        spec, lengths = self.specs[name], f"{name}_length"
        if lengths not in self.specs or spec.shape is None or len(spec.shape) != 2:
            raise InputError(
                f"'{name}' cannot be sparse: that needs a list of varying length in each example, "
                f"or the field {lengths}. Check data.fields.{name} and model.dtypes."
            )
        self.given[name] = spec
        # The ops that take sparse labels, such as the CTC loss, take only int32.
        dtype = "int32" if spec.dtype == SPARSE and "int" in spec.stored_as else spec.stored_as
        padded = self._placeholder(name, dtype)
        with padded.graph.control_dependencies(None), tf.name_scope(f"graphkit/{name}_sparse/"):
            places = tf.where(tf.sequence_mask(self.get(lengths), tf.shape(padded)[1]))
            shape = tf.shape(padded, out_type=tf.int64)
            return tf.SparseTensor(places, tf.gather_nd(padded, places), shape)

    def _placeholder(self, name: str, dtype: str) -> tf.Tensor:
        if name not in self.made:
            spec = self.specs[name]
            with tf.name_scope(None), tf.control_dependencies(None):
                self.made[name] = tf.placeholder(dtype, spec.shape, f"graphkit/{name}")
            if spec.stored_as == "uint8":
                tf.add_to_collection(BYTES, self.made[name])
        return self.made[name]


def usual_dtype(name: str, field: Field) -> str:
    """Return the dtype of the placeholder that a typical script would feed this field to.

    Integers of 8 or 16 bits become int32 if they look like labels, and otherwise float32.
    """
    if field.dtype not in ("uint8", "int8", "uint16", "int16"):
        return field.dtype
    return "int32" if not field.shape or NAMED_LIKE_LABELS.search(name) else "float32"


def computes_in_bytes(graph: ModelGraph, inputs: Iterable[Port]) -> bool:
    """Return whether the graph does arithmetic on the uint8 `inputs` before it converts them.

    That would wrap around, so the code must have been written for floats.
    """
    view, pending, seen = graph.view, [port.node for port in inputs], set[str]()
    while pending:
        for name in view.consumers.get(pending.pop(), ()):
            node = view.nodes[name]
            # A loop's array of bytes is passed on as a handle and a float.
            is_bytes = view.dtype(Port(name)) == tf.uint8 or node.op.startswith("TensorArray")
            if name not in seen and is_bytes:
                if not keeps_values(node.op, name) and node.op != "Cast":
                    return True
                seen.add(name)
                pending.append(name)
    return False
