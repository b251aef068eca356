"""The shape and the type in which each field reaches the model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import tensorflow.compat.v1 as tf

from graphkit.data.batches import has_shape
from graphkit.data.dataset import Field, shape_text
from graphkit.data.strings import STRING
from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.graphdef.tensors import Shape
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.data.channels import channel_axis, channel_move, moved, with_channels_at
from graphkit.imported.data.shapes import can_reshape, reshaped
from graphkit.imported.options import LABEL, ImportedConfig

#: Added to the name of a field whose first axis varies, it names each example's size on that axis.
LENGTH = "_length"


def declared_fields(config: ImportedConfig) -> dict[str, Field]:
    """Return the fields in `data.fields` that have a shape. The dtype defaults to float32."""
    return {
        name: field.field(field.shape, Field(()))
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
    if (measured := names[0].removesuffix(LENGTH)) in known:
        return (
            f"{label} takes {names[0]}, but '{measured}' has one length in all of the data. If it "
            f"is padded, store its true lengths as {names[0]}. Otherwise declare that its first "
            f"axis varies, as in --set 'data.fields.{measured}.shape=[null]'."
        )
    return (
        f"{label} takes {name_some(names)}, and the data has only {name_some(known, 10)}."
        f"{did_you_mean(names[0], known)} If it has another name there, add "
        f"--set data.rename.{names[0]}=NAME."
    )


def may_feed(field: Field, shape: Shape | None, dtype: tf.DType) -> bool:
    """Return whether `field` could feed an input of a saved graph that has no field of its name.

    `shape` is the input's, with its batch axis, or None if that is unknown.
    """
    if (dtype == tf.string) != (field.dtype == STRING):
        return False
    if dtype.is_integer and field.dtype.startswith("float"):
        return False
    is_image = len(field.shape) == 3 and not field.varies and len(shape or ()) == 4
    return is_image or not shape or has_shape(field.shape, shape[1:])


def stray_lengths(fields: Mapping[str, Field], used: Collection[str]) -> set[str]:
    """Return the lengths among `fields` that measure a varying field which is not in `used`."""
    return {name + LENGTH for name, field in fields.items() if field.varies and name not in used}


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
        if dtype and not (
            dtype.is_floating or dtype.is_integer or dtype.is_bool or dtype == tf.string
        ):
            raise InputError(
                f"{label} takes '{name}' as {dtype.name}, and fields hold numbers or strings. Name "
                "a later tensor as the input."
            )
        if field is None and not available and dtype and wanted is not None and None not in wanted:
            field = Field(tuple(size or 0 for size in wanted), dtype.name)
        if field is None:
            raise InputError(missing_fields_message(label, [name], available))
        if dtype and (dtype == tf.string) != (field.dtype == STRING):
            raise InputError(
                f"{label} takes '{name}' as {dtype.name}, and the data has it as {field.dtype}. If "
                f"its bytes or cells can be read so, add --set data.fields.{name}.dtype="
                f"{dtype.name}. Otherwise name another tensor as the input, such as one after the "
                "decoding."
            )
        if field.dtype == STRING and _is_cast(blueprint, name):
            raise InputError(
                f"{label} casts '{name}' to numbers, and the data has it as text. If its bytes are "
                f"raw values, give their type, as in --set data.fields.{name}.dtype=uint8."
            )
        shape = (
            field.shape
            if wanted is None
            else _fitted_shape(field.shape, wanted, name in image_fields)
        )
        if shape is None and field.varies:
            raise InputError(
                f"{label} takes '{name}' in shape {shape_text(wanted or ())}, and the examples "
                f"vary in size: {shape_text(field.shape)}. Pad the data to that shape, and give it "
                f"as data.fields.{name}.shape; or let the model take any size."
            )
        if shape is None:
            raise InputError(
                f"{label} takes '{name}' in shape {list(wanted or ())}, and an example of the data "
                f"has {list(field.shape)}. Check the data, and --size."
            )
        if name == LABEL and None in shape and blueprint.loss_kind:
            raise InputError(
                f"'{LABEL}' varies in size, and model.loss={blueprint.loss} would score its "
                "padding too. Use a loss of the model's own that leaves the padding out."
            )
        # uint8 is cast only in the tower, so a quarter as many bytes are copied as for float32.
        if dtype is None or field.dtype in ("uint8", dtype.name):
            fitted[name] = replace(field, shape=tuple(shape))
        else:
            fitted[name] = Field(tuple(shape), dtype.name)
    return fitted


def _is_cast(blueprint: Blueprint, name: str) -> bool:
    """Return whether the input `name` goes straight into a cast, which no string can."""
    view, port = blueprint.graph.view, blueprint.inputs.get(name)
    users = view.consumers.get(port.node, ()) if port else ()
    return any(view.nodes[user].op == "Cast" for user in users)


def _fitted_shape(stored: Shape, wanted: Shape, is_image: bool) -> Shape | None:
    """Return the shape in which an example of shape `stored` feeds an input of shape `wanted`.

    An image may be resized for that. Return None if the shapes cannot be made to fit. No shape here
    has a batch axis, and `is_image` says whether the example is an image.
    """
    if is_image and (shape := _fitted_picture(stored, wanted)):
        return shape
    if move := channel_move(stored, wanted):
        return moved(stored, *move)
    if len(stored) == len(wanted) and has_shape(stored, wanted):
        return stored
    if None in stored:
        return reshaped(stored, wanted)
    return wanted if can_reshape(stored, wanted) else None


def _fitted_picture(stored: Shape, wanted: Shape) -> Shape | None:
    """Return `wanted`, with its free sizes taken from pictures or masks of the shape `stored`.

    Return None if such pictures cannot have that shape, whatever their size and channels.
    """
    if len(stored) == len(wanted) > 2 and not has_shape(stored, wanted):
        last = moved(stored, channel_axis(stored), len(stored) - 1)
        stored = with_channels_at(last, channel_axis(wanted, last[-1]))
    elif len(wanted) == len(stored) + 1 == 3 and 1 in (wanted[0], wanted[2]):  # a mask
        stored = (*stored, 1) if wanted[2] == 1 else (1, *stored)
    elif len(wanted) == len(stored) - 1 >= 2 and not can_reshape(stored, wanted):
        stored = stored[:-1]  # grey, without an axis for it
    elif len(stored) == 3 and can_reshape(stored[:2], wanted):  # grey, and flattened
        return wanted
    if len(stored) != len(wanted):
        return None
    return tuple(size or own for size, own in zip(wanted, stored, strict=True))
