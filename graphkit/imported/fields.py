"""The shape and the type in which each field reaches the model."""

import math
from collections.abc import Collection, Mapping, Sequence

from graphkit.data.dataset import Field
from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.graphdef.tensors import Shape
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.options import ImportedConfig


def declared_fields(config: ImportedConfig) -> dict[str, Field]:
    """Return the fields in `data.fields` that have a shape. The dtype defaults to float32."""
    return {
        name: Field(field.shape, field.dtype or "float32")
        for name, field in config.data.fields.items()
        if field.shape is not None
    }


def missing_fields_message(label: str, names: Sequence[str], known: Collection[str]) -> str:
    """Return the message for fields `names` that the model `label` needs and the data lacks.

    `known` names the fields that the data has.
    """
    if not known:
        return (
            f"{label} needs the shape of {name_some(names)}. Give --data, or "
            f"--set 'data.fields.{names[0]}={{shape: [28, 28, 1], dtype: float32}}'."
        )
    return (
        f"{label} takes {name_some(names)}, and the data has only {name_some(known, 10)}."
        f"{did_you_mean(names[0], known)} If it has another name there, add "
        f"--set data.rename.{names[0]}=NAME."
    )


def can_reshape(stored: Shape, wanted: Shape) -> bool:
    """Return whether `stored` reshapes to `wanted` without ambiguity.

    That holds if they differ only in axes of size 1, or if one is the other flattened.
    """
    long = [[size for size in shape if size != 1] for shape in (stored, wanted)]
    if None in (*stored, *wanted) or math.prod(long[0]) != math.prod(long[1]):  # type: ignore[arg-type]
        return False
    return long[0] == long[1] or min(map(len, long)) == 1


def fitted_fields(
    names: Sequence[str],
    blueprint: Blueprint,
    available: Mapping[str, Field],
    image_fields: Collection[str] = (),
) -> dict[str, Field]:
    """Return the shape and dtype in which to load each of the fields `names`.

    They are the model's where its graph states them, and otherwise those of the data's fields,
    `available`. The fields in `image_fields` can be resized. Raise InputError if a field is missing
    or cannot fit.
    """
    label, fitted = blueprint.graph.label, {}
    for name in names:
        wanted, dtype, field = blueprint.shape(name), blueprint.dtype(name), available.get(name)
        if dtype and not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
            raise InputError(
                f"{label} takes '{name}' as {dtype.name}, and fields hold numbers. Name a tensor "
                "after the decoding as the input."
            )
        if field is None and not available and dtype and wanted is not None and None not in wanted:
            field = Field(tuple(size or 0 for size in wanted), dtype.name)
        if field is None:
            raise InputError(missing_fields_message(label, [name], available))
        shape = (
            field.shape
            if wanted is None
            else _fitted_shape(field.shape, wanted, name in image_fields)
        )
        if shape is None:
            raise InputError(
                f"{label} takes '{name}' in shape {list(wanted or ())}, and an example of the data "
                f"has {list(field.shape)}. Check the data, and --size."
            )
        # uint8 is cast only in the tower, so a quarter as many bytes are copied as for float32.
        fitted[name] = Field(
            shape, field.dtype if dtype is None or field.dtype == "uint8" else dtype.name
        )
    return fitted


def _fitted_shape(stored: tuple[int, ...], wanted: Shape, is_image: bool) -> tuple[int, ...] | None:
    """Return the shape in which an example of shape `stored` feeds an input of shape `wanted`.

    An image may be resized for that. Return None if the shapes cannot be made to fit. No shape here
    has a batch axis, and `is_image` says whether the example is an image.
    """
    if len(stored) == len(wanted):
        filled = tuple(size or own for size, own in zip(wanted, stored, strict=True))
        if filled == stored or is_image:
            return filled
    if is_image and len(wanted) == len(stored) + 1 == 3 and wanted[2] == 1:  # a mask
        return (*(size or own for size, own in zip(wanted, stored, strict=False)), 1)
    return tuple(size or 0 for size in wanted) if can_reshape(stored, wanted) else None
