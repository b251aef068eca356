"""The range in which a model takes its pictures, which a saved graph does not record."""

from collections.abc import Collection, Mapping

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError, name_some
from graphkit.graphdef.nodes import GraphView, Port
from graphkit.imported.blueprint import Blueprint
from graphkit.imported.data.channels import channel_axis
from graphkit.imported.data.examples import Examples
from graphkit.imported.options import PIXELS, PixelOptions
from graphkit.imported.source.placeholders import NAMED_LIKE_LABELS
from graphkit.tf1_shim.bytes import keeps_values

_RESIZES = ("ResizeBilinear", "ResizeBicubic", "ResizeArea", "Cast")
#: A constant in this range is a mean level or a divisor for pictures that run from 0 to 255.
_LEVELS = (50, 256)


def normalised(name: str, picture: tf.Tensor, pixels: PixelOptions | None) -> tf.Tensor:
    """Return the field `name`, a batch of pictures with levels from 0 to 255, as `pixels` says.

    The result is float32, unless `pixels` is None. The channels may come first or last.
    """
    if pixels is None:
        return picture
    channels = max(len(pixels.mean), len(pixels.std), 3 if pixels.bgr else 1)
    axis = 1 + channel_axis(picture.shape[1:].as_list(), channels) if channels > 1 else -1
    if channels > 1 and picture.shape[axis] != channels:
        raise InputError(
            f"model.pixels.{name} is for {channels} channels, but an example has the shape "
            f"{picture.shape[1:]}. Give one mean and one std, or a range such as 0..1."
        )
    levels = tf.cast(picture, tf.float32)
    if pixels.bgr:
        levels = tf.gather(levels, [2, 1, 0], axis=axis)
    after = (1,) * (picture.shape.rank - 1 - axis) if channels > 1 else ()
    mean, std = (np.array(v, np.float32).reshape(-1, *after) for v in (pixels.mean, pixels.std))
    return (levels - mean) / std


def require_pixel_fields(known: Collection[str], pixels: Collection[str]) -> None:
    """Raise InputError if one of `pixels`, the keys of `model.pixels`, is no `known` field."""
    for name in (name for name in pixels if name not in known):
        raise InputError(
            f"model.pixels: there is no field '{name}'. Use {name_some(sorted(known))}."
        )


def require_pixel_ranges(
    blueprint: Blueprint, data: Examples, pixels: Mapping[str, PixelOptions]
) -> None:
    """Raise InputError if a model takes pictures from files as floats of an unknown range.

    `data` loads the fields that it is to get, and `pixels` is `model.pixels`. The range is known if
    the graph itself begins by scaling down from 255.
    """
    for name in data.unscaled_fields & data.fields.keys():
        if pixels.get(name, PixelOptions()) != PixelOptions():
            raise InputError(
                f"model.pixels.{name} starts from levels of 0 to 255. {data.remark} Add --set "
                "'data.levels=[BLACK, WHITE]', or give 0..255 to feed the values unchanged."
            )
    for name, field in data.fields.items() if blueprint.lacks_preprocessing else ():
        dtype = blueprint.dtype(name)
        if name not in data.image_fields or name in pixels or NAMED_LIKE_LABELS.search(name):
            continue
        if (
            dtype
            and dtype.is_floating
            and not _scales_bytes(blueprint.graph.view, blueprint.inputs[name])
        ):
            is_first = len(field.shape) > 2 and channel_axis(field.shape) < len(field.shape) - 1
            raise InputError(
                f"{blueprint.graph.label} takes '{name}' as floats{', channels first' * is_first}, "
                f"and does not say in what range to give it the data ({data.description}). Add "
                f"--set model.pixels.{name}=RANGE, with one of {', '.join(PIXELS)}. imagenet "
                "subtracts ImageNet's means and divides by its deviations; vgg only subtracts "
                f"them; caffe does so in BGR order. {data.remark}".strip()
            )


def require_unflattened_order(blueprint: Blueprint, data: Examples) -> None:
    """Raise InputError if a model takes pictures flattened, and reshapes them to channels first.

    `data` loads the fields that it is to get. A flattened picture has its channels last.
    """
    view = blueprint.graph.view
    for name in data.image_fields & data.fields.keys() & blueprint.inputs.keys():
        is_flat = len(data.fields[name].shape) == 1
        pending = [blueprint.inputs[name].node] if is_flat else []
        for source in pending:
            for node in view.consumers.get(source, ()):
                shape = view.shape(Port(node)) or ()
                if tuple(shape[1:]) == data.fields[name].shape and node not in pending:
                    pending.append(node)
                elif len(shape) == 4 and shape[1] == 3 and channel_axis(shape[1:]) == 0:
                    raise InputError(
                        f"{blueprint.graph.label} takes '{name}' flattened with its channels "
                        f"first. Feed the pictures where they have their shape, with --set "
                        f"model.inputs.{name}={node}:0."
                    )


def _scales_bytes(view: GraphView, picture: Port) -> bool:
    """Return whether all the first arithmetic on an input is with constants that suit 0 to 255."""
    verdicts, pending, seen = [], [picture.node], set[str]()
    while pending:
        for node in (view.nodes[name] for name in view.consumers.get(pending.pop(), ())):
            if node.name in seen or node.op.endswith("Summary") or node.op in ("Shape", "ShapeN"):
                continue
            seen.add(node.name)
            if keeps_values(node.op, node.name) or node.op in _RESIZES:
                pending.append(node.name)
                continue
            constants = [
                view.nodes[p.node] for p in node.inputs if view.nodes[p.node].op == "Const"
            ]
            if node.op not in ("Mul", "RealDiv", "Div", "Sub") or not constants:
                verdicts.append("gradients" in node.name)
                continue
            value = np.abs(tf.make_ndarray(constants[0].proto.attr["value"].tensor)).astype(float)
            level = 1 / np.maximum(value, 1e-9) if node.op == "Mul" else value
            verdicts.append(bool(((level >= _LEVELS[0]) & (level <= _LEVELS[1])).all()))
    return bool(verdicts) and all(verdicts)
