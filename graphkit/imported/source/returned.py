"""Sorting what a user's function returns into inputs, results and ops."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.errors import InputError

#: What a sparse result is padded with. Zero would be a valid label.
_PADDING = -1


@dataclass(frozen=True)
class Returned:
    """A function's tensors and ops by name. `inputs` are placeholders that it made, by field."""

    results: Mapping[str, tf.Tensor]
    inputs: Mapping[str, tf.Tensor] = field(default_factory=dict)
    #: To be run in every step; and if `runs_only_ops`, no other op that writes is.
    ops: Mapping[str, tf.Operation] = field(default_factory=dict)
    runs_only_ops: bool = False
    #: Metrics that sum over batches, as `tf.metrics` gives them: (the value, its update).
    streaming: Mapping[str, tuple[tf.Tensor, Any]] = field(default_factory=dict)
    #: Whether the outputs must come from another call, in an Estimator's mode for predicting.
    predicts_apart: bool = False
    #: Whether inference is known to read the weights themselves, and not their averages.
    ignores_averages: bool = False

    @property
    def graph(self) -> tf.Graph:
        """The graph of the first result or op."""
        values = [value for value, _ in self.streaming.values()]
        return [*self.results.values(), *values, *self.ops.values()][0].graph


def sort_returned(returned: Any, label: str) -> Returned:
    """Check and sort the dictionary that the function `label` returned, or raise InputError.

    Its values may be tensors, variables, sparse tensors, ops, `tf.metrics` pairs or None.
    """
    example = 'Return a dictionary, such as {"loss": loss, "logits": logits}.'
    is_named = isinstance(returned, Mapping)
    if not is_named or all(value is None for key, value in returned.items() if key != "inputs"):
        raise InputError(
            f"{label} returns {type(returned).__name__}, with no named result. {example}"
        )
    inputs = returned.get("inputs", {})
    if not isinstance(inputs, Mapping) or not all(map(tf.is_tensor, inputs.values())):
        raise InputError(f'{label}: "inputs" must be a dictionary from field to placeholder.')
    results, ops, streaming = {}, {}, {}
    for key, value in returned.items():
        if key == "inputs" or value is None:
            continue
        is_known = isinstance(value, tf.Tensor | tf.Variable | tf.SparseTensor | tf.Operation)
        if not isinstance(key, str) or not (is_known or _is_streaming(value)):
            raise InputError(
                f"{label} returns {type(value).__name__} as {key!r}. Give each tensor or op a key "
                "of its own, and leave out the rest."
            )
        if isinstance(value, tuple):
            streaming[key] = value
        elif (op := _as_op(value)) is not None and key != "loss":
            ops[key] = op
        else:
            results[key] = as_tensor(value)
    return Returned(results, dict(inputs), ops, streaming=streaming)


def as_tensor(value: Any) -> tf.Tensor:
    """Return a tensor, variable or sparse tensor as a dense tensor.

    The gaps of a sparse one hold -1 if it has integers, as a decoder's labels do, and else zeros.
    """
    if not isinstance(value, tf.SparseTensor):
        return tf.convert_to_tensor(value)
    gap = _PADDING if value.dtype in (tf.int32, tf.int64) else None
    dense = tf.sparse.to_dense(value, gap, validate_indices=False)
    dense.set_shape([None for _ in range(value.indices.shape[1].value or 2)])
    return dense


def _as_op(value: Any) -> tf.Operation | None:
    """Return the op of a value that is returned to be run, or None if it is a result.

    Besides ops, those are writes to a variable, and what slim's `create_train_op` gives.
    """
    if isinstance(value, tf.Operation):
        return value
    if isinstance(value, tf.SparseTensor):
        return None
    is_train_op = any(value is known for known in value.graph.get_collection(tf.GraphKeys.TRAIN_OP))
    return value.op if is_train_op or value.op.type.startswith(("Assign", "Scatter")) else None


def _is_streaming(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair and tf.is_tensor(value[0]) and isinstance(value[1], tf.Tensor | tf.Operation)
