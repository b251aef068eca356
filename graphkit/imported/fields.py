"""The shape and the type in which each field reaches the model."""

import math
from collections.abc import Collection, Mapping, Sequence

from graphkit.data.dataset import Field
from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.graphdef.tensors import Shape
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.options import ImportedConfig


def declared_fields(config: ImportedConfig) -> dict[str, Field]:
    """Those of `data.fields` that have a shape."""
    return {
        name: Field(field.shape, field.dtype or "float32")
        for name, field in config.data.fields.items()
        if field.shape is not None
    }


def lacking(label: str, names: Sequence[str], known: Collection[str]) -> str:
    """Of fields that the model needs and the data does not have."""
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
    """Whether there is only one way: axes of size 1 come or go, or one side is flat."""
    long = [[size for size in shape if size != 1] for shape in (stored, wanted)]
    if None in (*stored, *wanted) or math.prod(long[0]) != math.prod(long[1]):  # type: ignore[arg-type]
        return False
    return long[0] == long[1] or min(map(len, long)) == 1


def fitted_fields(
    names: Sequence[str],
    blueprint: Blueprint,
    available: Mapping[str, Field],
    pictures: Collection[str] = (),
) -> dict[str, Field]:
    """The model's own shapes and types where it has them. `pictures` can have any size."""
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
            raise InputError(lacking(label, [name], available))
        shape = (
            field.shape if wanted is None else _fitted_shape(field.shape, wanted, name in pictures)
        )
        if shape is None:
            raise InputError(
                f"{label} takes '{name}' in shape {list(wanted or ())}, and an example of the data "
                f"has {list(field.shape)}. Check the data, and --size."
            )
        # Bytes stay bytes as far as the tower, which is a quarter of the copying.
        fitted[name] = Field(
            shape, field.dtype if dtype is None or field.dtype == "uint8" else dtype.name
        )
    return fitted


def _fitted_shape(
    stored: tuple[int, ...], wanted: Shape, is_picture: bool
) -> tuple[int, ...] | None:
    if len(stored) == len(wanted):
        filled = tuple(size or own for size, own in zip(wanted, stored, strict=True))
        if filled == stored or is_picture:
            return filled
    if is_picture and len(wanted) == len(stored) + 1 == 3 and wanted[2] == 1:  # a mask
        return (*(size or own for size, own in zip(wanted, stored, strict=False)), 1)
    return tuple(size or 0 for size in wanted) if can_reshape(stored, wanted) else None
