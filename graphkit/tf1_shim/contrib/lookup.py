"""`tf.contrib.lookup`: TensorFlow's own tables, some with other names for their arguments."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import lookup_ops

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


class HashTable(lookup_ops.StaticHashTableV1):
    """A table that its initialiser fills once. Tables with one `shared_name` are the same table."""

    def __init__(
        self,
        initializer: Any,
        default_value: Any,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        self._given_name = shared_name
        super().__init__(initializer, default_value, name)

    def _create_resource(self) -> tf.Tensor:
        self._shared_name: str = self._given_name or self._shared_name
        return super()._create_resource()

    @property
    def init(self) -> tf.Operation:
        return self.initializer


def index_table_from_tensor(
    mapping: Any,
    num_oov_buckets: int = 0,
    default_value: int = -1,
    hasher_spec: Any = lookup_ops.FastHashSpec,
    dtype: tf.DType = tf.string,
    name: str | None = None,
) -> Any:
    return lookup_ops.index_table_from_tensor(
        mapping, num_oov_buckets, default_value, hasher_spec, dtype, name
    )


def index_to_string_table_from_tensor(
    mapping: Any, default_value: str = "UNK", name: str | None = None
) -> Any:
    return lookup_ops.index_to_string_table_from_tensor(mapping, default_value, name)


def string_to_index(
    tensor: Any, mapping: Any, default_value: int = -1, name: str | None = None
) -> tf.Tensor:
    return index_table_from_tensor(mapping, 0, default_value, name=name).lookup(tensor)


def index_to_string(
    tensor: Any, mapping: Any, default_value: str = "UNK", name: str | None = None
) -> tf.Tensor:
    return index_to_string_table_from_tensor(mapping, default_value, name).lookup(tensor)


def stand_in() -> Overlay:
    return package(
        "lookup",
        lookup_ops,
        HashTable=HashTable,
        MutableDenseHashTable=lookup_ops.DenseHashTable,
        index_table_from_tensor=index_table_from_tensor,
        index_to_string=index_to_string,
        index_to_string_table_from_tensor=index_to_string_table_from_tensor,
        string_to_index=string_to_index,
        string_to_index_table_from_file=lookup_ops.index_table_from_file,
        string_to_index_table_from_tensor=index_table_from_tensor,
        inner=["lookup_ops"],
    )
