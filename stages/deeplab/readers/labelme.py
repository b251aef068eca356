"""labelme's own files: one JSON file of shapes beside each image."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field

from graphkit import InputError, warn
from graphkit.formats.files import list_files
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.stages.deeplab.readers.classes import (
    Class,
    Classes,
    classes_in,
    is_background,
    is_void,
    read_classes,
)
from graphkit.stages.deeplab.readers.json_files import Coordinate, Side, has_key, read_json
from graphkit.stages.deeplab.readers.pairs import UNCOVERED, Layout, Pair

_LINE_WIDTH, _POINT_RADIUS = 10, 5  # pixels, as labelme exports them


class _Shape(BaseModel):
    label: str
    points: Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=1)]
    shape_type: Literal[
        "polygon",
        "rectangle",
        "oriented_rectangle",
        "circle",
        "line",
        "linestrip",
        "point",
        "mask",
        None,
    ] = None
    mask: str | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    image: str = Field(alias="imagePath")
    height: Side = Field(alias="imageHeight")
    width: Side = Field(alias="imageWidth")


def is_labelme(folder: Path) -> bool:
    """Return whether one of the first three JSON files in `folder` looks like labelme's."""
    return any(has_key(file, "imagePath") for file in list_files(folder, [".json"])[:3])


def open_labelme(root: Path, folders: Sequence[Path]) -> Layout:
    """List the labelme data set in `root`.

    `folders` is the training folder, optionally followed by the validation folder.
    """
    splits = [
        {
            f: read_json(f, _File, "labelme")
            for f in list_files(folder, [".json"])
            if has_key(f, "shapes", "imagePath")
        }
        for folder in folders
    ]
    used = {shape.label: file for split in splits for file in split for shape in split[file].shapes}
    classes = classes_in(root, folders[0])
    if not classes.listed and (root / "labels.txt").is_file():
        classes = read_classes(root / "labels.txt")
    names = classes.names or sorted(used, key=lambda name: (not is_background(name), name))
    void = [name for name in used if is_void(name) and name not in classes.names]
    listed = classes.listed or [
        Class(n, value) for value, n in enumerate(n for n in names if n not in void)
    ]
    ignored = Class("void", max((entry.value for entry in listed), default=0) + 1)
    values = {entry.name: entry.value for entry in listed} | dict.fromkeys(void, ignored.value)
    if unknown := [name for name in used if name not in values]:
        raise InputError(
            f"{used[unknown[0]]} has the label '{unknown[0]}', which {classes.source} lacks. "
            "Add it there, or correct its spelling."
        )
    train, *val = (
        _pairs(folder, split, values) for folder, split in zip(folders, splits, strict=True)
    )
    return Layout(
        "labelme JSON",
        root,
        train,
        val[0] if val else [],
        Classes(listed, [ignored] if void else [], classes.source),
    )


def _pairs(folder: Path, files: Mapping[Path, _File], values: Mapping[str, int]) -> list[Pair]:
    """Pair each parsed JSON file in `folder` with its image, and warn of images that have none.

    `files` maps each JSON file's path to its content, and `values` class names to stored values.
    """
    beside = {image.stem: image for image in list_files(folder, IMAGE_SUFFIXES)}
    pairs = []
    for file, content in files.items():
        # Prefer the image of the same stem, since a renamed JSON file still holds the old name.
        image = beside.get(file.stem) or folder / content.image.replace("\\", "/")
        pairs.append(Pair(image, file, draw=partial(_draw, file, content, values)))
    if skipped := len({*beside.values()} - {pair.image for pair in pairs}):
        warn(f"Skipped {skipped} of {len(beside)} images in {folder}, which have no JSON file.")
    return pairs


def _draw(file: Path, content: _File, values: Mapping[str, int]) -> np.ndarray:
    """Rasterise a file's shapes to labels [H, W] int32, with later shapes over earlier ones.

    `values` maps class names to stored values. Other pixels are `UNCOVERED`.
    """
    canvas = Image.new("I", (content.width, content.height), UNCOVERED)
    pen = ImageDraw.Draw(canvas)
    for shape in content.shapes:
        value, points, (x, y) = values[shape.label], shape.points, shape.points[0]
        try:
            match shape.shape_type:
                case "rectangle":
                    pen.rectangle([*np.min(points, 0), *np.max(points, 0)], value)
                case "circle" | "point":
                    radius = math.dist(points[0], points[-1]) or _POINT_RADIUS
                    pen.ellipse([x - radius, y - radius, x + radius, y + radius], value)
                case "line" | "linestrip":
                    pen.line(points, value, _LINE_WIDTH)
                case "mask":
                    png = io.BytesIO(base64.b64decode(shape.mask or ""))
                    with Image.open(png, formats=["PNG"]) as mask:
                        canvas.paste(
                            value,
                            (int(x), int(y)),
                            Image.fromarray(np.asarray(mask.convert("L")) > 0),
                        )
                case _:
                    pen.polygon(points, value, value)
        except (ValueError, TypeError, OSError):
            raise InputError(
                f"{file}: a shape of '{shape.label}' cannot be drawn. Remove it in labelme."
            ) from None
    return np.array(canvas)
