"""Where a picture's channels lie, and fitting a picture to a field's size, channels and type."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from graphkit.data.batches import has_shape
from graphkit.data.dataset import Field
from graphkit.errors import InputError
from graphkit.formats.decoding import decode
from graphkit.formats.images import as_bytes, plain_rgb, visible_bands
from graphkit.formats.levels import StoredPicture
from graphkit.graphdef.tensors import Shape
from graphkit.imported.options import ImportedDataOptions, Levels

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as in Pillow and TensorFlow


def channel_axis(shape: Shape, bands: int | None = 3) -> int:
    """Return the axis of a picture's or a clip's `shape` that holds the channels, from 0.

    It is the last one, unless only an axis before the height has a usual number of channels, or
    the `bands` that the data has. `shape` has no batch axis.
    """
    candidates = [len(shape) - 1, *range(len(shape) - 3, -1, -1)]
    for counts in ((1, 3, bands), (2, 4)):
        for axis in candidates:
            if shape[axis] is not None and shape[axis] in counts:
                return axis
    return len(shape) - 1


def with_channels_at(shape: Shape, axis: int) -> Shape:
    """Return `shape`, which has its channels last, with them at `axis` instead."""
    return (*shape[:axis], shape[-1], *shape[axis:-1])


def channel_move(stored: Shape, wanted: Shape) -> tuple[int, int] | None:
    """Return the axes (from, to) of the move of channels that gives `stored` the shape `wanted`.

    Return None if it has that shape already, or is no picture that such a move would fit.
    """
    if len(stored) != len(wanted) or len(stored) < 3 or has_shape(stored, wanted):
        return None
    source = channel_axis(stored, wanted[channel_axis(wanted)])
    target = channel_axis(wanted, stored[source])
    if len(stored) - 1 not in (source, target) or stored[source] != wanted[target]:
        return None
    return (source, target) if has_shape(moved(stored, source, target), wanted) else None


def moved(shape: Shape, source: int, target: int) -> Shape:
    """Return `shape` with the axis `source` moved to `target`, as `np.moveaxis` does."""
    return with_channels_at((*shape[:source], *shape[source + 1 :], shape[source]), target)


def picture_shape(wanted: Shape, stored: Shape) -> Shape:
    """Return the shape in which to load pictures or masks, for an input of the shape `wanted`.

    `stored` is their own shape: [H, W, C], [frames, H, W, C], or [H, W] for a mask. The result has
    the same axes, in that order.
    """
    if len(wanted) == len(stored) > 2:
        return moved(wanted, channel_axis(wanted, stored[-1]), len(wanted) - 1)
    if len(wanted) == len(stored) + 1 == 3:  # a mask with an axis for one channel
        return wanted[:2] if wanted[2] == 1 else wanted[1:]
    if len(wanted) == len(stored) - 1 >= 2:  # grey, without an axis for it
        return (*wanted, 1)
    if len(wanted) == 1 and len(stored) == 3:  # flattened
        return (*stored[:2], math.prod(filter(None, wanted)) // math.prod(filter(None, stored[:2])))
    return wanted if len(wanted) == len(stored) else stored


def picture_field(samples: Sequence[StoredPicture], options: ImportedDataOptions) -> Field:
    """Return the field [H, W, C] for pictures like `samples`, sized by `options` or the first.

    It is uint8, or float32 if any has more than 8 bits, so that none of its levels is lost.
    """
    height, width, bands = samples[0].bands.shape
    channels = options.channels or (3 if bands == 1 else bands)
    shape = (options.height or height, options.width or width, channels)
    return Levels(shape) if any(sample.is_deep for sample in samples) else Field(shape, "uint8")


def load_picture(
    source: Path | bytes, name: str, field: Field, options: ImportedDataOptions
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return an image file, or its bytes, fitted to `field`; and its own (height, width).

    `field.shape` ends in [H, W, C], and the result has those axes. Its values are levels from 0 to
    255, except that a field of wider integers gets the stored values. A file is turned upright by
    its EXIF tag. `name` is what errors call the picture.
    """
    height, width, channels = (size or 0 for size in field.shape[-3:])
    upright = isinstance(source, Path)
    plain = plain_rgb(source, name, upright=upright) if channels in (1, 3) else None
    if plain is None:
        values = _with_channels(decode(source, name, upright), field, options)
        if values.dtype != np.uint8 or channels not in (1, 3):
            return _resized(values, height, width), values.shape[:2]
        plain = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    size = plain.height, plain.width
    if size != (height, width):
        plain = plain.resize((width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(plain.convert("L") if channels == 1 else plain)), size


def _with_channels(
    picture: StoredPicture, field: Field, options: ImportedDataOptions
) -> np.ndarray:
    """Return `picture` [H, W, C] with the channels and the levels that `field` has.

    A uint8 RGB picture stays RGB for a grey field, since Pillow converts it after resizing.
    """
    channels, dtype = field.shape[-1], np.dtype(field.dtype)
    opaque = np.iinfo(picture.bands.dtype).max if picture.bands.dtype.kind == "u" else 255
    if dtype == np.uint8:
        picture, opaque = as_bytes(picture, options), 255
    elif dtype.kind == "f" and picture.is_deep:
        picture, opaque = picture.in_floats(options.levels), 255
    elif picture.is_deep:  # the stored values have no white to blend onto
        picture = picture if channels in (2, 4) else replace(picture, alpha=None)
    values, count = picture.bands, picture.bands.shape[2]
    if count == channels and count not in (1, 3):
        return values
    if channels not in (1, 2, 3, 4):
        raise InputError(
            f"{picture.name} has {count} bands, and the model takes {channels}. Check the data."
        )
    has_alpha = channels in (2, 4)
    values = visible_bands(replace(picture, alpha=None) if has_alpha else picture, options)
    if channels > 2:
        values = np.broadcast_to(values, (*values.shape[:2], 3))
    elif values.shape[2] == 3 and (has_alpha or values.dtype != np.uint8):
        values = _like(values @ _LUMA, values)[..., None]
    if has_alpha:
        alpha = np.ones_like(values[..., :1]) if picture.alpha is None else picture.alpha
        values = np.concatenate([values, _like(alpha * opaque, values)], 2)
    return np.ascontiguousarray(values)


def _resized(values: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return `values` [H, W, C], of any type, resized bilinearly with antialiasing."""
    if values.shape[:2] == (height, width):
        return values
    planes = [
        Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR)
        for plane in np.ascontiguousarray(np.moveaxis(values, 2, 0), np.float32)
    ]
    return _like(np.dstack([np.asarray(plane) for plane in planes]), values)


def _like(values: np.ndarray, model: np.ndarray) -> np.ndarray:
    """Return `values` in the type of `model`, rounded if that holds integers."""
    return (values if model.dtype.kind == "f" else np.round(values)).astype(model.dtype)
