"""From examples to a batch of the declared shapes and types."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkit.data.dataset import Arrays, Dataset, Example, Field, Shape, shape_text
from graphkit.data.strings import STRING, as_strings
from graphkit.errors import InputError


def stack_examples(
    fields: Mapping[str, Field], examples: Sequence[Example], data: Dataset, indices: Sequence[int]
) -> dict[str, np.ndarray]:
    """Stack `examples` along each field's batch axis, and return the batch by field name.

    Each array has its field's shape, with an axis of `len(examples)` inserted at `batch_axis`. A
    varying axis is padded at its end, with zeros or empty strings, to the longest of `examples`.
    Raises InputError if an example does not match `fields`, and names it by its entry in `indices`,
    which are the examples' indices in `data`.
    """
    batch = {}
    for name, field in fields.items():
        values = [example.get(name) for example in examples]
        try:
            rows = _stacked(values, field, name, "An example")
        except InputError:  # find the example at fault, so that the error can name it
            for index, value in zip(indices, values, strict=True):
                _stacked([value], field, name, data.name(index))
            raise
        batch[name] = np.ascontiguousarray(np.moveaxis(rows, 0, field.batch_axis))
    return batch


def _stacked(values: Sequence[Any], field: Field, name: str, example: str) -> np.ndarray:
    """Return the N `values` of the field `name` as one array [N, ...] of the declared type.

    `example` is what an InputError calls the example at fault.
    """
    owner = f"{example}: field '{name}'"
    shapes = [_shape(value, field, name, owner) for value in values]
    if not field.varies and field.dtype != STRING:
        return cast_exactly(values, field.dtype, owner)
    arrays = [
        cast_exactly(value, field.dtype, owner).reshape(shape)
        for value, shape in zip(values, shapes, strict=True)
    ]
    whole = (len(values), *map(max, zip(*shapes, strict=True)))
    rows = np.full(whole, b"", object) if field.dtype == STRING else np.zeros(whole, field.dtype)
    for row, array in enumerate(arrays):
        filled: Any = (row, *map(slice, array.shape), ...)
        rows[filled] = array
    return rows


def _shape(value: Any, field: Field, name: str, owner: str) -> tuple[int, ...]:
    """Return the shape of one example's `value`, or raise InputError if `field` has another.

    `name` is the field's name, and `owner` is what the error calls the value.
    """
    declared = tuple(field.shape)
    if value is None:
        raise InputError(f"{owner} is missing, but the stage declares {shape_text(declared)}.")
    if field.dtype == STRING:
        value = np.asarray(value, object)  # NumPy would decode bytes that lie beside a str
    try:
        shape = tuple(getattr(value, "shape", None) or np.shape(value))
    except ValueError:
        raise InputError(f"{owner} has rows of unequal lengths. Pad them to one.") from None
    if shape == declared or has_shape(shape, declared):
        return shape
    if shape == (0,) and declared[:1] == (None,):  # an empty list cannot show its other axes
        return tuple(size or 0 for size in declared)
    text = f"{owner} has shape {list(shape)}, but the stage declares {shape_text(declared)}."
    if len(shape) == len(declared) or (len(shape), declared) == (1, ()):
        free = [a if a == b else None for a, b in zip(shape, declared or [None], strict=True)]
        text += (
            " If its size is meant to vary, declare the axis as None in its Field, or for a model "
            f"of your own add --set 'data.fields.{name}.shape={shape_text(free)}'."
        )
    raise InputError(text)


def has_shape(shape: Shape, declared: Shape) -> bool:
    """Return whether `shape` is the `declared` one, in which None stands for any size."""
    return len(shape) == len(declared) and all(
        wanted in (None, size) for size, wanted in zip(shape, declared, strict=True)
    )


def non_finite(arrays: Arrays) -> list[str]:
    """Return the names of the `arrays` that hold NaN or infinity. Strings hold neither."""
    return [
        name
        for name, array in arrays.items()
        if np.asarray(array).dtype.kind not in "OSU" and not np.isfinite(array).all()
    ]


def fit_batch(
    fields: Mapping[str, Field], whole: Arrays, data: Dataset, indices: Sequence[int]
) -> dict[str, np.ndarray]:
    """Return `whole`, the result of `data.whole_batch(indices)`, as a batch that matches `fields`.

    `whole` is keyed by field name, with the examples along each array's first axis. The result has
    each field's declared type, and the examples along its `batch_axis`. Raises InputError if an
    example does not match `fields`.
    """
    if all(
        name in whole
        and field.dtype != STRING
        and whole[name].dtype == field.dtype
        and has_shape(whole[name].shape, field.batched(len(indices)))
        and not field.batch_axis
        for name, field in fields.items()
    ):
        return {name: whole[name] for name in fields}
    rows = [{name: values[row] for name, values in whole.items()} for row in range(len(indices))]
    return stack_examples(fields, rows, data, indices)


def cast_exactly(values: Any, dtype: DTypeLike, owner: str) -> np.ndarray:
    """Return `values` as an array of `dtype`, or raise InputError if the cast would change one.

    Floats may be rounded, but no value may be truncated, wrapped or lost. `owner` is what the error
    calls the values. `values` is anything that `np.asarray` takes, and keeps its shape. For a bool
    `dtype`, any whole number is allowed, and all but 0 become True. A `dtype` of "string" or
    `object` gives an object array of bytes.
    """
    if (isinstance(dtype, str) and dtype == STRING) or np.dtype(dtype) == object:
        return as_strings(values, owner)
    wanted = np.dtype(dtype)
    if wanted.kind not in "biuf":
        return np.asarray(values, wanted)
    given = np.asarray(values)
    if given.dtype == wanted:
        return given
    try:
        numbers = given if given.dtype.kind in "biufc" else given.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{owner} holds {given.dtype} values that are not numbers.") from None
    with np.errstate(all="ignore"):
        cast = numbers.real.astype(wanted)
        if wanted.kind == "b":  # any whole number will do, as in a mask of 0 and 255
            changed = numbers != np.round(numbers.real)
        elif wanted.kind != "f":
            changed = cast != numbers
        elif numbers.dtype.kind == "c" or np.isinf(cast).any():
            changed = (np.isinf(cast) & np.isfinite(numbers)) | (numbers.imag != 0)
        else:
            return cast
    if changed.any():
        raise InputError(
            f"{owner} holds {numbers[changed][0]:g}, which the declared {wanted} would turn into "
            f"{cast[changed][0]}. Scale and round the values, or declare a type that holds them."
        )
    return cast
