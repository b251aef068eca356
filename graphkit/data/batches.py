"""From examples to a batch of the declared shapes and types."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkit.data.dataset import Arrays, Dataset, Example, Field
from graphkit.errors import InputError


def stack_examples(
    fields: Mapping[str, Field], examples: Sequence[Example], data: Dataset, indices: Sequence[int]
) -> dict[str, np.ndarray]:
    """Stack `examples` along each field's batch axis, and return the batch by field name.

    Each array has its field's shape, with an axis of `len(examples)` inserted at `batch_axis`.
    Raises InputError if an example does not match `fields`, and names it by its entry in `indices`,
    which are the examples' indices in `data`.
    """
    batch = {}
    for name, field in fields.items():
        values = [example.get(name) for example in examples]
        for index, value in zip(indices, values, strict=True):
            shape = None if value is None else getattr(value, "shape", None) or np.shape(value)
            if shape != tuple(field.shape):
                found = "is missing" if shape is None else f"has shape {list(shape)}"
                raise InputError(
                    f"{data.name(index)}: field '{name}' {found}, "
                    f"but the stage declares {list(field.shape)}."
                )
        try:
            rows = cast_exactly(values, field.dtype, f"Field '{name}'")
        except InputError:  # find the example at fault, so that the error can name it
            for index, value in zip(indices, values, strict=True):
                cast_exactly(value, field.dtype, f"{data.name(index)}: field '{name}'")
            raise
        batch[name] = np.ascontiguousarray(np.moveaxis(rows, 0, field.batch_axis))
    return batch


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
        and (whole[name].shape, whole[name].dtype) == (field.batched(len(indices)), field.dtype)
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
    `dtype`, any whole number is allowed, and all but 0 become True.
    """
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
