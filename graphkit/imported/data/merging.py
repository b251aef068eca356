"""A field's shape and type, from what several tables hold and what the user has declared."""

from collections.abc import Sequence
from dataclasses import replace

from graphkit.data.batches import has_shape
from graphkit.data.dataset import Field, shape_text
from graphkit.errors import InputError
from graphkit.graphdef.tensors import Shape
from graphkit.imported.data.rows import TextTable
from graphkit.imported.data.shapes import can_reshape, widened
from graphkit.imported.data.table import Table
from graphkit.imported.options import ImportedDataOptions


def merged_field(key: str, tables: Sequence[Table], validating: Sequence[Table]) -> Field:
    """Return the first table's field `key`, widened so that it holds the other tables' examples.

    A table among `validating` widens a shape only if its own varies, since the model is built anew
    for one of another fixed size. Files of arrays state their shapes and types, so a difference
    between two of them is kept too.
    """
    first = tables[0]
    shape, dtype = first.fields[key].shape, first.fields[key].dtype
    for table in (*tables[1:], *validating):
        if (other := table.fields.get(key)) is None:
            continue
        if isinstance(first, TextTable) and (dtype, other.dtype) == ("int64", "float32"):
            dtype = other.dtype  # text does not say that 3 is a float
        if not (other.varies or (table.is_inferred and table in tables)):
            continue
        if key not in first.image_fields:
            is_one_value = first.is_inferred and not shape and other.shape == (None,)
            shape = other.shape if is_one_value else widened(shape, other.shape)
        elif len(shape) == len(other.shape) and (other.varies or len(shape) == 4):
            # Images are resized, so only the number of frames can vary.
            shape = shape if shape[0] == other.shape[0] else (None, *shape[1:])
    return replace(first.fields[key], shape=tuple(shape), dtype=dtype)


def as_given(name: str, stored: Field, options: ImportedDataOptions, is_image: bool) -> Field:
    """Return the field `name`, which the data has as `stored`, with what `data.fields` says of it.

    A declared shape that the data is known not to have is ignored, because a run's shapes also
    apply to other data that it is given later. `is_image` says whether the field can be resized.
    """
    if (given := options.fields.get(name)) is None:
        return stored
    shape = stored.shape
    if given.shape is not None and is_image:
        shape = _image_shape(name, stored.shape, given.shape, resized=bool(options.height))
    elif given.shape is not None and _may_fit(stored.shape, given.shape):
        shape = given.shape
    return given.field(tuple(shape), stored)


def _may_fit(stored: Shape, given: Shape) -> bool:
    """Return whether to load values of the shape `stored` as `given`.

    With a varying size on either side, only loading an example tells, and the error then names it.
    """
    return (
        None in given
        or stored == (None,)
        or has_shape(given, stored)
        or can_reshape(stored, given)
        or (stored[:1] == (None,) and can_reshape(stored[1:], given[1:]))
    )


def _image_shape(name: str, stored: Shape, given: Shape, resized: bool) -> Shape:
    """Return the shape of the images `name`: `given`, unless they are `resized` by `--size`."""
    if None in given[1:] or (None in given and None not in stored):
        raise InputError(
            f"data.fields.{name}.shape is {shape_text(given)}, but images are resized to one size. "
            "Leave it out, and choose the size with --size."
        )
    keeps_its_size = not resized and len(given) >= len(stored)
    return given if keeps_its_size or can_reshape(stored, given) else stored
