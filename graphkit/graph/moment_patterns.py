"""Recognising the moments of a batch among plain ops, and telling them from one example's."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import tensorflow.compat.v1 as tf

_SQUARES = frozenset(["Square", "SquaredDifference", "Pow"])
#: What may lie between a tensor and a mean that is one of its moments, on the first input.
_TOWARDS_MOMENTS = _SQUARES | {"Sub", "Identity", "StopGradient", "Cast"}
#: Ops that may fold other axes into the examples', or out again.
_FOLDING = frozenset(["Reshape", "SpaceToBatchND", "BatchToSpaceND", "ConcatV2"])
#: Ops whose first axis may be another than their input's, even where it is as long.
_REARRANGING = ("Pack", "Unpack", "Gather", "TensorArray", "TensorList", "Einsum")
_REDUCTIONS = frozenset(["Mean", "Sum", "Max", "Min", "Prod"])


def find_moments(ops: Iterable[tf.Operation]) -> list[list[tf.Operation]]:
    """The means of each tensor that has both a plain and a squared one, over the same axes.

    TensorFlow's versions, and people, write a variance in several ways.
    """
    found: dict[object, list[tuple[tf.Operation, bool]]] = defaultdict(list)
    for op in ops:
        if op.type == "Mean":
            x, is_squared = op.inputs[0], False
            while x.op.type in _TOWARDS_MOMENTS:
                x, is_squared = x.op.inputs[0], is_squared or x.op.type in _SQUARES
            found[x.ref(), reduced_axes(op)].append((op, is_squared))
    both = [means for means in found.values() if len({squared for _, squared in means}) == 2]
    return [[op for op, _ in means] for means in both]


def reduced_axes(op: tf.Operation) -> frozenset[int]:
    """Those of a reduction. Unknown ones count as the first."""
    given, rank = tf.get_static_value(op.inputs[1]), op.inputs[0].shape.rank
    axes = [0] if given is None else given.reshape(-1).tolist()
    return frozenset(axis % rank if rank else axis for axis in axes)


def means_behind(statistics: Iterable[tf.Tensor]) -> set[tf.Operation]:
    """The means that moving statistics follow. Those describe the data, and not one example."""
    means = set()
    for statistic in statistics:
        pending, seen = [statistic], set()
        while pending:
            tensor = pending.pop()
            if tensor.op not in seen and _size(tensor) in (None, _size(statistic)):
                seen.add(tensor.op)
                pending += () if tensor.op.type in _REDUCTIONS else tensor.op.inputs
        means |= {op for op in seen if op.type == "Mean"}
    return means


def batch_major(ops: Sequence[tf.Operation], inputs: Iterable[tf.Tensor], size: int) -> set[str]:
    """Names of the tensors whose first axis plainly runs over the `size` examples of `inputs`."""
    found = {tensor.name for tensor in inputs}
    for op in ops:
        lengths = {_length(tensor) for tensor in op.inputs if tensor.name in found}
        for tensor in op.outputs if lengths and _keeps_first_axis(op) else ():
            length = _length(tensor)
            is_folded = op.type in _FOLDING and (length or size) % size == 0
            if tensor.shape.rank != 0 and (is_folded or length in {*lengths, None, size}):
                found.add(tensor.name)
    return found


def _keeps_first_axis(op: tf.Operation) -> bool:
    if op.type in _REDUCTIONS:
        return 0 not in reduced_axes(op)
    if op.type == "StridedSlice":
        return not (op.get_attr("shrink_axis_mask") | op.get_attr("new_axis_mask")) & 1
    if op.type == "Squeeze":
        return 0 not in (op.get_attr("squeeze_dims") or [0])
    if op.type in ("Transpose", "ExpandDims"):
        given = tf.get_static_value(op.inputs[1])
        return given is not None and (given.flat[0] == 0) == (op.type == "Transpose")
    return not op.type.startswith((*_REARRANGING, "Shape"))


def _length(tensor: tf.Tensor) -> int | None:
    return tensor.shape[0] if tensor.shape.rank else None


def _size(tensor: tf.Tensor) -> int | None:
    return tensor.shape.num_elements()
