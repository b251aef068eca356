"""Checking labels against the range of values that the model's graph accepts for each field.

A field that reaches a cross-entropy or a lookup unchanged must lie within that op's classes or
rows. Otherwise a CPU fails on it in the middle of a run, and a GPU computes NaN or zeros.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import DataReport, Dataset, Field, Splits
from graphkit.graph.build import TrainGraph
from graphkit.stage.base import Stage
from graphkit.stage.names import is_imported
from graphkit.tower.call import call_tower, tower_scalars
from graphkit.tower.context import Context
from graphkit.tower.failures import PROBABILITIES, describe_op
from graphkit.tower.output import Tensors
from graphkit.tower.rewiring import ancestors, is_conditional
from graphkit.tower.variables import model_scope

QUICK_SECONDS = 5.0

_KEEP_VALUES = ("Identity", "Reshape", "Squeeze", "ExpandDims", "EnsureShape", "Transpose")
_WIDE_TYPES = (tf.int32, tf.int64, tf.float32, tf.float64)
_CHUNK_VALUES = 2**16
_LIKELY_LENGTH = 256
_MOST_REPORTED = 1000


@dataclass(frozen=True)
class LabelRange:
    """The values, 0 to `highest` inclusive, that the op named `consumer` accepts for `field`."""

    field: str
    highest: int
    consumer: str
    #: Whether the op fails on other values. `one_hot` makes them all zeros, which may be meant.
    is_strict: bool = True
    #: Whether the op takes integers, so that a float is truncated on its way there.
    takes_integers: bool = True

    def message(self, example: str, value: float) -> str:
        """Return the message for an out-of-range `value` in the example named `example`."""
        start = (
            f"{example}: '{self.field}' holds {value:g}, "
            f"but {self.consumer} takes 0 to {self.highest}"
        )
        if self.is_strict:
            return f"{start}. Correct or remove that example, or give the model more classes."
        return f"{start}, and turns other values into zeros. Check that this is intended."


def check_labels(
    stage: Stage[Any, Any], graph: TrainGraph, splits: Splits[Dataset], quick: bool
) -> DataReport:
    """Report the training and validation examples whose labels are outside the model's range.

    A `quick` check reads only as many examples as it can in `QUICK_SECONDS`.
    """
    report = DataReport()
    scalars = {f"{t.scope}{n}": s for t in graph.first_towers for n, s in t.scalars.items()}
    if not (trained := label_ranges(graph.feed.shares[0].batch, scalars)):
        return report
    sets = [(splits.train, trained)]
    if splits.val is not None and (validated := _validation_ranges(stage)):
        sets.append((splits.val, validated))
    for data, ranges in sets:
        warned: set[LabelRange] = set()
        deadline = time.monotonic() + QUICK_SECONDS / len(sets) if quick else math.inf
        fields = [limit.field for limit in ranges]
        narrowed = data.with_only(fields)
        # A data set that cannot leave fields out loads them all, however small its labels are.
        loaded = stage.fields() if narrowed is data else fields
        size = max(_likely_size(graph.feed.fields[name]) for name in loaded)
        chunk = max(_CHUNK_VALUES // max(size, 1), 1)
        for indices, values in _read(narrowed, fields, chunk, deadline):
            for limit in ranges:
                for row, value in _outliers(values[limit.field], limit):
                    split = "" if data is splits.train else "In the validation data, "
                    text = split + limit.message(data.name(indices[row]), value)
                    if limit.is_strict:
                        report.problems.append(text)
                    elif limit not in warned:
                        warned.add(limit)
                        report.warnings.append(text)
                    if len(report.problems) >= _MOST_REPORTED:
                        return report
    return report


def label_ranges(batch: Tensors, results: Tensors) -> list[LabelRange]:
    """Return the range of each field of a tower's `batch` that an op behind `results` limits.

    A field gets its narrowest strict range, or its narrowest range if none is strict. `batch` is
    keyed by field name. `results` are the tower's outputs, such as its losses, under any keys. A
    field that no op limits is left out.
    """
    needed = ancestors(*results.values(), controls=True)
    ranges = []
    for field, tensor in batch.items():
        found = [
            LabelRange(
                field,
                highest,
                describe_op(op.graph, op.name),
                is_strict=op.type != "OneHot",
                takes_integers=op.inputs[place].dtype.is_integer,
            )
            for op, place in _consumers(tensor)
            if op in needed and (highest := _highest(op, place)) is not None
        ]
        if found:
            ranges.append(min(found, key=lambda limit: (not limit.is_strict, limit.highest)))
    return ranges


def _likely_size(field: Field) -> int:
    """Return the number of values in an example of `field`, which is a guess if that varies."""
    return field.least_size * (_LIKELY_LENGTH if field.varies else 1)


def _validation_ranges(stage: Stage[Any, Any]) -> list[LabelRange]:
    """Return the label ranges of the inference tower, which may lack a training-only head.

    The list is empty if the stage has its own `evaluate`, or if that tower does not build.
    """
    if type(stage).evaluate is not Stage.evaluate and not is_imported(stage.config.stage):
        return []
    size = stage.config.tower_batch_size

    def placeholders(fields: Mapping[str, Field]) -> Tensors:
        return {name: tf.placeholder(f.dtype, f.batched(size)) for name, f in fields.items()}

    with tf.Graph().as_default(), model_scope(stage.config.seed), suppress(Exception):
        batch, context = placeholders(stage.fields()), Context()
        context.batch_size, context.state = size, placeholders(stage.state_fields())
        context.state_found = tf.placeholder(tf.bool, [size])
        return label_ranges(batch, tower_scalars(call_tower(stage.tower, batch, context)[0]))
    return []  # validation reports what is wrong with the model


def _consumers(tensor: tf.Tensor) -> Iterator[tuple[tf.Operation, int]]:
    """Yield (op, input index) for each op that reads `tensor`'s values unchanged in every step.

    The search goes on through reshapes, identities and casts to wide types.
    """
    for op in dict.fromkeys(tensor.consumers()):
        for place, given in enumerate(op.inputs):
            if given is not tensor or is_conditional(op):
                continue
            yield op, place
            is_widened = op.type == "Cast" and op.outputs[0].dtype in _WIDE_TYPES
            if place == 0 and (op.type in _KEEP_VALUES or is_widened):
                yield from _consumers(op.outputs[0])


def _highest(op: tf.Operation, place: int) -> int | None:
    """Return the highest value that `op` accepts at input `place`, or None if no limit is known."""
    match op.type, place:
        case "SparseSoftmaxCrossEntropyWithLogits", 1:
            count = _size(op.inputs[0].shape, -1)
        case "OneHot", 0:
            count = tf.get_static_value(op.inputs[1])
        case "GatherV2", 1:
            axis = tf.get_static_value(op.inputs[2])
            count = None if axis is None else _size(op.inputs[0].shape, int(axis))
        case "ResourceGather", 1 if op.inputs[0].op.type == "VarHandleOp":
            shape = tf.TensorShape(op.inputs[0].op.get_attr("shape"))
            count = _size(shape, op.get_attr("batch_dims"))
        case _:
            return 1 if op in op.graph.get_collection(PROBABILITIES) else None
    return None if count is None else int(count) - 1


def _size(shape: tf.TensorShape, axis: int) -> int | None:
    return shape.as_list()[axis] if shape.rank else None


def _read(
    data: Dataset, fields: Sequence[str], chunk: int, deadline: float
) -> Iterator[tuple[Sequence[int], Mapping[str, np.ndarray]]]:
    """Yield (indices, fields of those examples along a first axis), at most `chunk` at a time.

    Stops once `time.monotonic()` passes `deadline`. An example that cannot be loaded is skipped,
    since other checks report that.
    """
    for start in range(0, len(data), chunk):
        indices = range(start, min(start + chunk, len(data)))
        try:
            whole = data.whole_batch(indices)
        except Exception:
            whole = None
        if whole is not None and all(n in whole and whole[n].dtype != object for n in fields):
            yield indices, whole
            indices = range(0)
        for index in indices:
            if time.monotonic() > deadline:
                return
            try:
                example = data.example(index, np.random.default_rng(index))
                values = {name: np.asarray(example[name], np.float64)[None] for name in fields}
            except Exception:
                continue
            yield [index], values
        if time.monotonic() > deadline:
            return


def _outliers(values: np.ndarray, limit: LabelRange) -> Iterator[tuple[int, float]]:
    """Yield (row index, first value outside `limit`) for each row of `values` [N, ...] with one."""
    rows = values.reshape(len(values), -1)
    taken = np.trunc(rows) if limit.takes_integers and rows.dtype.kind == "f" else rows
    outside = (taken < 0) | (taken > limit.highest)
    for row in np.flatnonzero(outside.any(1)):
        yield int(row), float(rows[row][outside[row]][0])
