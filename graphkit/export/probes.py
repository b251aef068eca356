"""Further inputs for verifying an export: other sizes, and values at which ops tend to differ."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Arrays
from graphkit.export.inference import Inference
from graphkit.export.samples import Sample
from graphkit.tower.output import Tensors

Shapes = dict[str, tuple[int, ...]]
#: A sample with more values than this is only tried at smaller sizes, since each run is slow.
_MANY_VALUES = 2**17
_FEW_VALUES = 64
_MOST_DRAWS = 8  # from one set of values, for an input too small to hold them all at once
_HALVES = (0, 0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2.5, -2.5, 2, 3)
_WORDS = (b"a", b"Two words", b"", b"7")
#: Ops that take no integer as a size or a count, so that a huge one costs no time or memory. With
#: the second kind, that holds for the inputs at the given places.
_ELEMENTWISE = frozenset(
    [
        *("Identity", "Cast", "Add", "AddV2", "Sub", "Mul", "Neg", "Abs", "Sign", "Pack", "Unpack"),
        *("Div", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod", "Maximum", "Minimum"),
        *("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "ClipByValue"),
        *("Select", "SelectV2", "ConcatV2", "Squeeze", "Gather", "GatherV2", "GatherNd"),
    ]
)
_OF_FIRST_INPUT = frozenset(
    [
        *("Reshape", "ExpandDims", "Transpose", "StridedSlice", "Slice", "Tile", "Pad", "OneHot"),
        *("Max", "Min", "ArgMax", "ArgMin", "TopKV2", "Unique", "ReverseV2"),
    ]
)
_UNBOUNDED = frozenset(["Range", "LoopCond", "While", "StatelessWhile"])
_CALLS = frozenset(["PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf"])


class Probe(NamedTuple):
    """A value for each input, and words such as "with x of shape [1, 3]" that describe them."""

    values: Arrays
    description: str


def probes(inference: Inference) -> Iterator[Probe]:
    """Yield variations of the inference's sample. TensorFlow itself may reject any of them.

    They are the same in every run.
    """
    rng, sample = np.random.default_rng(1), inference.sample
    seen = [_shapes(sample.values)]
    for shapes in _other_shapes(inference.inputs, sample.values):
        if shapes not in seen:
            seen.append(shapes)
            listed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items() if shape)
            yield Probe(_resized(sample, shapes, rng), f"at the sizes {listed}")
    yield from _edge_probes(inference, sample.values, rng)
    # Two rows of a few values hold hardly a tie or a repeated index.
    longer = _sized(inference.inputs, sample.values, 9, (1, 1), (0,))
    if longer != seen[0] and sum(value.size for value in sample.values.values()) <= _FEW_VALUES:
        yield from _edge_probes(inference, _resized(sample, longer, rng), rng)


def _edge_probes(inference: Inference, usual: Arrays, rng: np.random.Generator) -> Iterator[Probe]:
    """Yield the inputs `usual` with edge values in one of them at a time, and then in all."""
    operations = inference.session.graph.get_operations()
    changes = {
        name: list(_other_values(inference.inputs[name], value, operations, rng))
        for name, value in usual.items()
        # A stage's own floats are the kind that it is made for, such as poses.
        if value.dtype.kind != "f" or not inference.sample.is_stages_own
    }
    for name, others in changes.items():
        for value in others:
            yield Probe({**usual, name: value}, _described({name: value}))
    varied = {name: others for name, others in changes.items() if others}
    for _ in range(_MOST_DRAWS if len(varied) > 1 else 0):
        values = {name: others[rng.integers(len(others))] for name, others in varied.items()}
        yield Probe({**usual, **values}, _described(values))


def _shapes(values: Arrays) -> Shapes:
    return {name: value.shape for name, value in values.items()}


def _other_shapes(inputs: Tensors, sample: Arrays) -> Iterator[Shapes]:
    """Yield the inputs' shapes with other sizes on their free axes: 1, odd, even and unequal.

    Inputs that agree in a size go on agreeing, except in the last, since the graph may need that.
    """
    sized = partial(_sized, inputs, sample)
    yield sized(1, (1, 1), (0,))
    yield sized(1, (0, 0), (1,))
    yield sized(3, (0.5, 0.5), (5, 10, 1))
    yield sized(2, (0.5, 0.25), (2, 3, 4))
    yield sized(1, (0.5, 1), (0,))  # for a network that needs multiples of its stride
    if sum(value.size for value in sample.values()) <= _MANY_VALUES:
        yield sized(8, (0, 0), (3, 2, 5))
        yield sized(5, (1.5, 1), (0,))
        yield sized(1, (1, 1), (3, 1, 2))
        yield sized(2, (0.5, 0.5), (0,), apart=3)


def _sized(
    inputs: Tensors,
    sample: Arrays,
    first: int,
    shares: Sequence[float],
    offsets: Sequence[int],
    apart: int = 0,
) -> Shapes:
    """Return the sample's shapes with other sizes wherever `inputs` leave them free.

    A first axis gets the size `first`. Later ones get a share of their size plus an offset, which
    are taken in turn from `shares` and `offsets`. Each input adds `apart` more than the one before.
    """
    found = {}
    for number, (name, value) in enumerate(sample.items()):
        declared = inputs[name].shape.with_rank(value.ndim).as_list()
        sizes = [first if size is None else size for size in declared]
        later = [axis for axis, size in enumerate(declared) if axis and size is None]
        for axis, share, offset in zip(later, cycle(shares), cycle(offsets)):
            sizes[axis] = max(1, int(value.shape[axis] * share) + offset + apart * number)
        found[name] = tuple(sizes)
    return found


def _resized(sample: Sample, shapes: Shapes, rng: np.random.Generator) -> Arrays:
    """Return the sample's values cut or repeated to `shapes`, with new noise where it has noise."""
    values = dict(sample.values)
    for name, value in sample.values.items():
        if shapes[name] == value.shape or not value.size:
            continue
        if name in sample.made_up and value.dtype.kind == "f":
            values[name] = rng.random(shapes[name]).astype(value.dtype)
        else:
            sizes = zip(shapes[name], value.shape, strict=True)
            values[name] = value[np.ix_(*(np.arange(new) % old for new, old in sizes))]
    return values


def _other_values(
    tensor: tf.Tensor, value: np.ndarray, operations: Sequence[Any], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield arrays like `value` for the input `tensor`, each drawn from one set of edge values.

    The sets are separate because TensorFlow rejects a whole array for one index out of range.
    """
    users = _users(tensor)
    kinds: list[Sequence[Any] | np.ndarray] = []
    if value.dtype == object:
        kinds = [_WORDS]
    elif value.dtype == bool:
        kinds = [(True, False)]
    elif value.dtype.kind == "f" and not any(
        op.type in _UNBOUNDED for op in users if not value.ndim
    ):
        kinds = [3 * rng.standard_normal(max(value.size, 3))]
        # Fake quantisation rounds an exact half the other way, which is one of its own steps.
        kinds += [] if any(op.type.startswith("FakeQuant") for op in operations) else [_HALVES]
    elif value.dtype.kind == "i":
        kinds = [(0, 1), (0, 1, 2, 3), (-1, 0, 1), (-7, -3, -2, 2, 3, 7)]
        kinds += [edge for n in _index_limits(users) for edge in ((0, n - 1), (n, -n))]
        if value.itemsize >= 4 and _may_be_huge(tensor, users):
            kinds += [(2**24, 2**24 + 1, -(2**24) - 1, 5)]
            kinds += [(2**31 + 5, 2**40 + 1, -(2**33) - 1, 5)] if value.itemsize == 8 else []
    for kind in kinds if value.size else ():
        choices = np.array(kind).astype(value.dtype)
        draws = min(math.ceil(3 * len(kind) / value.size), _MOST_DRAWS) if len(kind) < 20 else 1
        # Shuffling, and not drawing, so that each value is sure to occur.
        order = rng.permutation(np.resize(choices, max(draws * value.size, len(choices))))
        for draw in range(draws):
            yield order[draw * value.size : (draw + 1) * value.size].reshape(value.shape)


def _users(tensor: tf.Tensor) -> list[tf.Operation]:
    """Return the ops that depend on the values of `tensor`, and not only on its shape."""
    found: dict[tf.Operation, None] = {}
    pending = list(tensor.consumers())
    while pending:
        if (op := pending.pop()) not in found and op.type not in ("Shape", "Size", "Rank"):
            found[op] = None
            pending += [user for output in op.outputs for user in output.consumers()]
    return list(found)


def _index_limits(users: Sequence[tf.Operation]) -> list[int]:
    """Return the depths of a few one-hot encodings and the lengths of tables among `users`."""
    limits = []
    for op in users:
        if op.type == "OneHot":
            limits.append(tf.get_static_value(op.inputs[1]))
        elif op.type in ("Gather", "GatherV2") and op.inputs[0].shape.rank:
            limits.append(op.inputs[0].shape.as_list()[0])
    return sorted({int(n) for n in limits if n})[:3]


def _may_be_huge(tensor: tf.Tensor, users: Sequence[tf.Operation]) -> bool:
    """Return whether an input can hold millions, without becoming a size or overflowing a sum."""
    derived = {tensor.op, *users}
    for op in users:
        places = [n for n, t in enumerate(op.inputs) if t.op in derived and t.dtype.is_integer]
        is_harmless = op.type in _ELEMENTWISE or (op.type in _OF_FIRST_INPUT and places == [0])
        if op.type in _UNBOUNDED | _CALLS or (places and not is_harmless):
            return False
    return True


def _described(values: Arrays) -> str:
    """Return words that say which values the inputs `values` hold."""
    parts = []
    for name, value in values.items():
        distinct = np.unique(value)
        if len(distinct) <= len(_HALVES):
            parts.append(f"{name} holds {', '.join(map(str, distinct))}")
        else:
            parts.append(f"{name} runs from {distinct[0]:.3g} to {distinct[-1]:.3g}")
    return f"where {'; and '.join(parts)}"
