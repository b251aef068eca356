"""Stateless replacements for stateful ops: variable reads and writes, and random ops."""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.graphdef.folding import ZEROS
from graphkit.graphdef.nodes import Node

StandIn = Callable[..., tf.Tensor]
#: The op that looks keys up, and the attributes in which `tables.py` gives it its table.
LOOKUP, TABLE_KEYS, TABLE_VALUES = "LookupTableFindV2", "graphkit_keys", "graphkit_values"


def _type(node: Node, attribute: str = "dtype") -> tf.DType:
    """Return the dtype in one of a node's attributes."""
    return tf.as_dtype(node.attribute(attribute).type)


def _by_rows(scatter: StandIn) -> StandIn:
    """Adapt a `tensor_scatter_nd_*` function to replace a scatter op that indexes only rows.

    `scatter` takes (tensor, indices, updates). The replacement takes (node, old value, row indices,
    updates for those rows). Both return the whole new value.
    """

    def stand_in(node: Node, old: tf.Tensor, rows: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
        shape = tf.concat([tf.shape(rows), tf.shape(old)[1:]], 0)
        return scatter(old, rows[..., None], tf.broadcast_to(new, shape))

    return stand_in


def _lookup(node: Node, _: tf.Tensor, wanted: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    """Return the value of each key in `wanted`, or `default`, from a lookup that holds its table.

    Strings are searched for by their 63-bit fingerprints, and then compared.
    """
    keys, values = (
        tf.constant(tf.make_ndarray(node.proto.attr[n].tensor)) for n in (TABLE_KEYS, TABLE_VALUES)
    )

    def number(key: tf.Tensor) -> tf.Tensor:
        is_text = key.dtype == tf.string
        return tf.strings.to_hash_bucket_fast(key, 2**63 - 1) if is_text else key

    if keys.dtype == tf.string:  # Grappler folds this
        order = tf.argsort(number(keys))
        keys, values = tf.gather(keys, order), tf.gather(values, order)
    places = tf.searchsorted(number(keys), number(tf.reshape(wanted, [-1])))
    places = tf.reshape(tf.minimum(places, keys.shape[0] - 1), tf.shape(wanted))
    found = tf.where_v2(
        tf.equal(tf.gather(keys, places), wanted), tf.gather(values, places), default
    )
    found.set_shape(wanted.shape)
    return found


_SCATTERS = {
    "Update": tf.tensor_scatter_nd_update,
    "Add": tf.tensor_scatter_nd_add,
    "Sub": tf.tensor_scatter_nd_sub,
    "Min": tf.tensor_scatter_nd_min,
    "Max": tf.tensor_scatter_nd_max,
}

#: Replacements for ops on a variable. Each takes the node, the variable's value and other inputs.
ON_VALUES: dict[str, StandIn] = {
    **{f"Assign{end}": lambda _, old, new: tf.identity(new) for end in ("", "VariableOp")},
    **{f"AssignAdd{end}": lambda _, old, step: old + step for end in ("", "VariableOp")},
    **{f"AssignSub{end}": lambda _, old, step: old - step for end in ("", "VariableOp")},
    **{
        f"{start}Scatter{kind}": _by_rows(scatter)
        for start in ("", "Resource")
        for kind, scatter in _SCATTERS.items()
    },
    **{
        f"{start}ScatterNd{kind}": lambda _, *inputs, scatter=scatter: scatter(*inputs)
        for start in ("", "Resource")
        for kind, scatter in _SCATTERS.items()
    },
    "ResourceGather": lambda node, value, rows: tf.gather(
        value, rows, axis=node.attribute("batch_dims").i, batch_dims=node.attribute("batch_dims").i
    ),
    "ResourceGatherNd": lambda _, value, places: tf.gather_nd(value, places),
    "VariableShape": lambda node, value: tf.shape(value, out_type=_type(node, "out_type")),
    "IsVariableInitialized": lambda *_: tf.constant(True),
    "VarIsInitializedOp": lambda *_: tf.constant(True),
    LOOKUP: _lookup,
    ZEROS: lambda node, shape: tf.zeros(shape, _type(node)),
}


def _shuffled(node: Node, seed: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Return `value` shuffled along its first axis, in an order that `seed` decides.

    `seed` is a stateless op's seed: integers of shape [2]. `node` is ignored.
    """
    keys = tf.raw_ops.StatelessRandomUniform(shape=tf.shape(value)[:1], seed=seed)
    return tf.gather(value, tf.argsort(keys))


def _of_shape(op: Any) -> StandIn:
    """Return a replacement that calls the stateless random `op` with a shape, seed and dtype.

    `op` takes them as the keywords `shape`, `seed` and `dtype`. The replacement takes (node, seed,
    shape), and returns a sample in the node's dtype.
    """
    return lambda node, seed, shape: op(shape=shape, seed=seed, dtype=_type(node))


def _each(shape: tf.Tensor, parameter: tf.Tensor) -> tf.Tensor:
    """Return the shape of `shape` samples for each element of a distribution's `parameter`.

    That is the 1-D tensor `shape`, followed by the shape of `parameter`.
    """
    return tf.concat([shape, tf.shape(parameter, out_type=shape.dtype)], 0)


#: Replacements for random ops. Each takes the node, an int64 seed of shape [2], and the inputs.
RANDOM_OPS: dict[str, StandIn] = {
    "RandomUniform": _of_shape(tf.raw_ops.StatelessRandomUniform),
    "RandomStandardNormal": _of_shape(tf.raw_ops.StatelessRandomNormal),
    "TruncatedNormal": _of_shape(tf.raw_ops.StatelessTruncatedNormal),
    "RandomUniformInt": lambda _, seed, shape, low, high: tf.raw_ops.StatelessRandomUniformInt(
        shape=shape, seed=seed, minval=low, maxval=high
    ),
    "Multinomial": lambda node, seed, logits, count: tf.raw_ops.StatelessMultinomial(
        logits=logits, num_samples=count, seed=seed, output_dtype=_type(node, "output_dtype")
    ),
    "RandomGamma": lambda _, seed, shape, alpha: tf.raw_ops.StatelessRandomGammaV2(
        shape=_each(shape, alpha), seed=seed, alpha=alpha
    ),
    "RandomPoissonV2": lambda node, seed, shape, rate: tf.raw_ops.StatelessRandomPoisson(
        shape=_each(shape, rate), seed=seed, lam=rate, dtype=_type(node)
    ),
    "RandomShuffle": _shuffled,
}
#: The stateless op types that those replacements build.
STATELESS_RANDOM_OPS = frozenset(
    [*(f"Stateless{op}" for op in RANDOM_OPS), "StatelessRandomGammaV2", "StatelessRandomPoisson"]
)
