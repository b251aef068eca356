"""labelme's own files: one JSON file of shapes beside each image."""

import base64
import io
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image, ImageDraw
from pydantic import BaseModel, Field

from graphkit import InputError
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
from graphkit.stages.deeplab.readers.folders import with_subfolders
from graphkit.stages.deeplab.readers.json_files import Coordinate, Side, has_key, read_json
from graphkit.stages.deeplab.readers.pairs import UNCOVERED, Layout, Pair

_LINE_WIDTH, _POINT_RADIUS = 10, 5  # pixels, as labelme exports them
_LINES = ("line", "linestrip")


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
    used: dict[str, Path] = {}  # a file for each label
    splits: list[dict[Path, str]] = []
    for folder in folders:
        files = (f for each in with_subfolders(folder) for f in list_files(each, [".json"]))
        splits.append({})
        for file in (f for f in files if has_key(f, "shapes", "imagePath")):
            content = read_json(file, _File, "labelme")
            used |= {shape.label: file for shape in content.shapes}
            splits[-1][file] = content.image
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
        [replace(pair, is_nested=pair.labels.parent != folder) for pair in _pairs(split, values)]
        for split, folder in zip(splits, folders, strict=True)
    )
    return Layout(
        "labelme JSON",
        root,
        train,
        val[0] if val else [],
        Classes(listed, [ignored] if void else [], classes.source),
    )


def _pairs(files: Mapping[Path, str], values: Mapping[str, int]) -> list[Pair]:
    """Pair each JSON file with its image. Raise InputError if that is not one to one.

    `files` maps each JSON file to its `imagePath`, and `values` class names to stored values.
    """
    beside = defaultdict(list)
    for folder in dict.fromkeys(file.parent for file in files):
        for image in list_files(folder, IMAGE_SUFFIXES):
            beside[folder, image.stem].append(image)
    pairs: dict[str, Pair] = {}
    for file, stated in files.items():
        named = file.parent / stated.replace("\\", "/")
        # Prefer the image of the same stem, since a renamed JSON file still holds the old name.
        images = beside.get((file.parent, file.stem), [named])
        images = [image for image in images if image.name == named.name] or images
        if len(images) > 1:
            raise InputError(
                f"{file} may label {images[0].name} or {images[1].name}. Name one as its imagePath."
            )
        pair = Pair(images[0], file, draw=partial(_draw, file, values))
        if (earlier := pairs.setdefault(os.path.normpath(pair.image), pair)) is not pair:
            raise InputError(
                f"{earlier.labels} and {file.name} both label {pair.image}. Keep one of them."
            )
    return list(pairs.values())


def _draw(file: Path, values: Mapping[str, int]) -> np.ndarray:
    """Rasterise a file's shapes to labels [H, W] int32, with later shapes over earlier ones.

    `values` maps class names to stored values. Other pixels are `UNCOVERED`. The file is read
    anew, so that memory does not grow with the data set's shapes.
    """
    content = read_json(file, _File, "labelme")
    canvas = Image.new("I", (content.width, content.height), UNCOVERED)
    pen = ImageDraw.Draw(canvas)
    for shape in content.shapes:
        if shape.label not in values:
            raise InputError(f"{file} has got the new label '{shape.label}'. Run this again.")
        value, points, (x, y) = values[shape.label], shape.points, shape.points[0]
        try:
            match shape.shape_type:
                case "rectangle":
                    pen.rectangle([*np.min(points, 0), *np.max(points, 0)], value)
                case "circle" if radius := math.dist(points[0], points[-1]):
                    pen.ellipse([x - radius, y - radius, x + radius, y + radius], value)
                case kind if kind in ("point", "circle") or (
                    kind in _LINES and len({*points}) == 1
                ):
                    for point in np.array(points):
                        pen.ellipse([*(point - _POINT_RADIUS), *(point + _POINT_RADIUS)], value)
                case kind if kind in _LINES:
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
