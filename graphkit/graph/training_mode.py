"""Which ops of a live `tf.Graph` take statistics of the batch, as they do in training mode.

`graphdef/training_mode.py` answers the same question for a stored graph.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import tensorflow.compat.v1 as tf

_FUSED = frozenset(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
_SQUARES = frozenset(["Square", "SquaredDifference", "Pow"])
#: Ops that may lie between a tensor and a mean that is one of its moments, via their first input.
_TOWARDS_MOMENTS = _SQUARES | {"Sub", "Identity", "StopGradient", "Cast"}
#: Ops that may fold other axes into the batch axis, or out again.
_FOLDING = frozenset(["Reshape", "SpaceToBatchND", "BatchToSpaceND", "ConcatV2"])
#: Ops whose first axis may differ from their input's, even if it has the same length.
_REARRANGING = ("Pack", "Unpack", "Gather", "TensorArray", "TensorList", "Einsum")
_REDUCTIONS = frozenset(["Mean", "Sum", "Max", "Min", "Prod"])


def batch_statistics(ops: Sequence[tf.Operation]) -> list[tf.Operation]:
    """Return the ops that take a batch's mean and variance, one op for each layer."""
    fused = [op for op in ops if is_training_batch_norm(op)]
    means = [moments[0] for moments in find_moments(ops)]
    # A scalar is more likely a squared error beside the prediction's mean.
    return fused + [op for op in means if 0 in reduced_axes(op) and _size(op.outputs[0]) != 1]


def is_training_batch_norm(op: tf.Operation) -> bool:
    """Return whether `op` is a fused batch norm that uses its own batch's statistics.

    Keras builds layer norm from the same op: it reshapes the examples into NCHW's channels, and
    passes a constant scale and offset. That mixes no examples, so it does not count.
    """
    if op.type not in _FUSED or not op.get_attr("is_training"):
        return False
    x, scale, offset = (tensor.op.type for tensor in op.inputs[:3])
    is_channels_first = op.get_attr("data_format") == b"NCHW"
    return not (is_channels_first and x == "Reshape" and {scale, offset} <= {"Const", "Fill"})


def find_moments(ops: Iterable[tf.Operation]) -> list[list[tf.Operation]]:
    """Find the mean-and-variance computations among `ops`, and return the Mean ops of each.

    One is any tensor with both a plain and a squared mean over the same axes, because TensorFlow's
    versions, and people, write a variance in several ways.
    """
    found: dict[object, list[tuple[tf.Operation, bool]]] = defaultdict(list)
    for op in ops:
        if op.type == "Mean":
            x, is_squared = op.inputs[0], False
            while x.op.type in _TOWARDS_MOMENTS or _is_square(x.op):
                x, is_squared = x.op.inputs[0], is_squared or _is_square(x.op)
            found[x.ref(), reduced_axes(op)].append((op, is_squared))
    both = [means for means in found.values() if len({squared for _, squared in means}) == 2]
    return [[op for op, _ in means] for means in both]


def reduced_axes(op: tf.Operation) -> frozenset[int]:
    """Return the axes that a reduction op reduces, or {0} if they are not known statically."""
    given, rank = tf.get_static_value(op.inputs[1]), op.inputs[0].shape.rank
    axes = [0] if given is None else given.reshape(-1).tolist()
    return frozenset(axis % rank if rank else axis for axis in axes)


def means_feeding(statistics: Iterable[tf.Tensor]) -> set[tf.Operation]:
    """Return the Mean ops from which `statistics`, the next values of moving statistics, come.

    Such means describe the data, and not one example.
    """
    means = set()
    for statistic in statistics:
        pending, seen = [statistic], set()
        while pending:
            tensor = pending.pop()
            if tensor.op not in seen and _size(tensor) in (None, _size(statistic)):
                seen.add(tensor.op)
                if tensor.op.type not in _REDUCTIONS:
                    pending += tensor.op.inputs
        means |= {op for op in seen if op.type == "Mean"}
    return means


def batch_major(ops: Sequence[tf.Operation], inputs: Iterable[tf.Tensor], size: int) -> set[str]:
    """Return the names of the tensors whose first axis is known to run over the batch's examples.

    Starts from `inputs`, which have `size` examples, and follows `ops` in the order of building.
    """
    found = {tensor.name for tensor in inputs}
    for op in ops:
        lengths = {_length(tensor) for tensor in op.inputs if tensor.name in found}
        if not (lengths and _keeps_first_axis(op)):
            continue
        for tensor in op.outputs:
            length = _length(tensor)
            is_folded = op.type in _FOLDING and (length or size) % size == 0
            if tensor.shape.rank != 0 and (is_folded or length in {*lengths, None, size}):
                found.add(tensor.name)
    return found


def _is_square(op: tf.Operation) -> bool:
    return op.type in _SQUARES or (op.type == "Mul" and op.inputs[0] is op.inputs[1])


def _keeps_first_axis(op: tf.Operation) -> bool:
    """Return whether the first axis of `op`'s outputs can be taken to be that of its inputs."""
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
    """Return the static length of the first axis, or None if it is unknown or there is none."""
    return tensor.shape[0] if tensor.shape.rank else None


def _size(tensor: tf.Tensor) -> int | None:
    return tensor.shape.num_elements()
