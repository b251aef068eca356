"""The placeholders on which a user's function is called, and the types that they get."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Field
from graphkit.errors import InputError
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.tensors import Shape
from graphkit.imported.fields import LENGTH, missing_fields_message
from graphkit.tf1_shim.bytes import BYTES, keeps_values
from graphkit.tower.rewiring import reroute

NAMED_LIKE_LABELS = re.compile(r"label|mask|target|class|^y(_|$)", re.IGNORECASE)
SPARSE = "sparse"
_LABEL_NAMES = ("labels", "label", "y", "targets", "target", "mask")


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
    """The placeholders for the data's fields, `specs`, each made when it is first asked for.

    `only_predicts` says that only predictions are wanted. With `as_one_tensor`, an Estimator gets
    its only feature by itself, and not in a dictionary.
    """

    def __init__(
        self, specs: Mapping[str, Spec], only_predicts: bool = False, as_one_tensor: bool = False
    ) -> None:
        self.specs, self.only_predicts, self.as_one_tensor = specs, only_predicts, as_one_tensor
        #: The spec of each field that was asked for, or None if the data lacks it.
        self.given: dict[str, Spec | None] = {}
        #: Whether the call chose among all the fields, so that another field might change it.
        self.sees_all = False
        #: Whether a loss was left out because of `only_predicts`.
        self.left_out_loss = False
        #: Whether an Estimator got a dictionary with a single feature.
        self.could_be_one_tensor = False
        self.made: dict[str, tf.Tensor] = {}

    def require(self, names: Iterable[str], label: str) -> None:
        """Raise `MissingFields` if the data lacks any of `names`. `label` names the function."""
        if missing := [name for name in names if name not in self.specs]:
            raise MissingFields(label, missing, self.specs)

    def get(self, name: str) -> tf.Tensor | tf.SparseTensor | None:
        """Return what the function gets for the field `name`, or None if the data lacks it."""
        self.given[name] = self.specs.get(name)
        return self.offer(name) if name in self.specs else None

    def offer(self, name: str) -> tf.Tensor | tf.SparseTensor:
        """Return the tensor for the field `name`, which only counts as needed if it is used."""
        dtype = self.specs[name].dtype
        return self._sparse(name) if dtype == SPARSE else self._placeholder(name, dtype)

    def label(self, among: Collection[str]) -> str | None:
        """Return the field `among` these names that is called as labels usually are, or None."""
        return next((name for name in _LABEL_NAMES if name in among), None)

    def feeding(self, inputs: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        """Return the placeholders that the code made, `inputs` by field, without the sparse ones.

        What reads one of those is given that field without its padding instead.
        """
        for name, own in inputs.items():
            if isinstance(own, tf.SparseTensor) and name in self.specs:
                self.given[name] = self.specs[name]
                with own.graph.as_default():
                    made = tf.cast(self._sparse(name), own.dtype)
                for part in ("indices", "values", "dense_shape"):
                    old = getattr(own, part)
                    reroute(old, getattr(made, part), set(old.consumers()))
        return {name: own for name, own in inputs.items() if not isinstance(own, tf.SparseTensor)}

    def without_padding(self, tensor: Any) -> Any:
        """Return the placeholder of a list of varying length as a sparse tensor; else `tensor`."""
        names = [name for name, made in self.made.items() if made is tensor]
        is_list = names and names[0] + LENGTH in self.specs and tensor.shape.rank == 2
        return tf.cast(self._sparse(names[0]), tensor.dtype) if is_list else tensor

    def _sparse(self, name: str) -> tf.SparseTensor:
        """Return a field [B, T] without its padding, which its field `NAME_length` marks off."""
        spec, lengths = self.specs[name], name + LENGTH
        if lengths not in self.specs or spec.shape is None or len(spec.shape) != 2:
            raise InputError(
                f"'{name}' cannot be sparse: that needs a list of varying length in each example, "
                f"or the field {lengths}. Check data.fields.{name} and model.dtypes."
            )
        # The ops that take sparse labels, such as the CTC loss, take only int32.
        dtype = "int32" if "int" in spec.stored_as else spec.stored_as
        padded = self._placeholder(name, dtype)
        with padded.graph.control_dependencies(None), tf.name_scope(f"graphkit/{name}_sparse/"):
            places = tf.where(tf.sequence_mask(self.offer(lengths), tf.shape(padded)[1]))
            shape = tf.shape(padded, out_type=tf.int64)
            return tf.SparseTensor(places, tf.gather_nd(padded, places), shape)

    def _placeholder(self, name: str, dtype: str) -> tf.Tensor:
        if name not in self.made:
            spec = self.specs[name]
            with tf.name_scope(None), tf.control_dependencies(None):
                self.made[name] = tf.placeholder(dtype, spec.shape, f"graphkit/{name}")
            if spec.stored_as in ("uint8", "levels"):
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
