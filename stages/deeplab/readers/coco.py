"""COCO's JSON: polygons and run-length masks, as most labelling tools can export them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pycocotools import mask as run_lengths
from pydantic import BaseModel, NonNegativeInt

from graphkit import InputError, warn
from graphkit.formats.files import list_files
from graphkit.stages.deeplab.readers.classes import Class, Classes, is_void
from graphkit.stages.deeplab.readers.folders import folders_named
from graphkit.stages.deeplab.readers.json_files import Coordinate, Side, has_key, read_json
from graphkit.stages.deeplab.readers.pairs import UNCOVERED, Layout, Pair

_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "panoptic")


class _RunLengths(BaseModel):
    """A run-length encoded mask of `size` (height, width). A string of `counts` is compressed."""

    size: tuple[Side, Side]
    counts: str | list[NonNegativeInt]


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    segmentation: _RunLengths | list[list[Coordinate]] | None = None


class _Image(BaseModel):
    id: int | str
    file_name: str
    height: Side
    width: Side


class _Category(BaseModel):
    id: int
    name: str


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def open_coco(path: Path, root: Path | None) -> Layout | None:
    """List the COCO data of a JSON file or a folder, or return None if the folder has none.

    In a folder, the names of the files or of their folders tell training from validation. `root` is
    the images' folder (None to search near the file).
    """
    files = [path] if path.is_file() else _files_in(path)
    if not files:
        return None
    places = {file: f"{file.parent.name}/{file.stem}".lower() for file in files}
    val = [file for file in files if re.search(r"(^|[^a-z])val", places[file])]
    train = [file for file in files if "train" in places[file] and file not in val]
    train = train or [file for file in files if file not in val and "test" not in places[file]]
    train, val = (train, val) if train else (val or files, [])
    if len(train) > 1 or len(val) > 1:
        first, second, *_ = train if len(train) > 1 else val
        raise InputError(
            f"{first} and {second.name} both hold labels. Give one as --data, "
            "and any other as --val-data."
        )
    contents = {file: read_json(file, _File, "COCO") for file in train + val}
    # Files may number one class differently, so names decide.
    ordered = (sorted(content.categories, key=lambda c: c.id) for content in contents.values())
    names = dict.fromkeys(category.name for categories in ordered for category in categories)
    values = {name: value for value, name in enumerate(names)}
    pairs = [_pairs(file, content, values, root) for file, content in contents.items()]
    entries = [Class(name, value) for name, value in values.items()]
    classes = Classes(
        [e for e in entries if not is_void(e.name)],
        [e for e in entries if is_void(e.name)],
        train[0],
    )
    folder = path if path.is_dir() else path.parent
    return Layout("COCO JSON", folder, pairs[0], pairs[1] if val else [], classes)


def _files_in(root: Path) -> list[Path]:
    """Return the COCO instance files in `root` and in its annotation and split folders."""
    inner = folders_named(root, ["annotations", "train", "val", "valid", "validation"])
    files = [file for folder in (root, *inner) for file in list_files(folder, [".json"])]
    return [
        f
        for f in files
        if not f.name.startswith(_OTHER_TASKS) and has_key(f, "categories", "category_id")
    ]


def _pairs(file: Path, content: _File, values: Mapping[str, int], root: Path | None) -> list[Pair]:
    """Return a pair for each image of `file`, skipping any in which an object has only a box.

    `values` maps class names to stored values. `root` is the images' folder, if the user gave it.
    """
    value_of = {category.id: values[category.name] for category in content.categories}
    shapes, boxed = defaultdict(list), set()
    for annotation in content.annotations:
        if annotation.category_id not in value_of:
            raise InputError(
                f"{file} uses the category {annotation.category_id}, "
                "which its 'categories' lack. Add it."
            )
        if annotation.segmentation:
            shapes[annotation.image_id].append(
                (value_of[annotation.category_id], annotation.segmentation)
            )
        else:
            boxed.add(annotation.image_id)
    images = [image for image in content.images if image.id not in boxed]
    if not (shapes and images):
        raise InputError(
            f"{file} has no image whose objects all have outlines. Export it with segmentation."
        )
    if boxed:
        warn(
            f"Skipped {len(boxed)} of {len(content.images)} images of {file}, "
            "in which an object has only a box."
        )
    names = [image.file_name.replace("\\", "/") for image in images]
    folder, keep_folders = _image_folder(file, names[0], root)
    return [
        Pair(
            folder / (name if keep_folders else Path(name).name),
            file,
            draw=partial(_draw, file, image, shapes[image.id]),
        )
        for name, image in zip(names, images, strict=True)
    ]


def _image_folder(file: Path, name: str, root: Path | None) -> tuple[Path, bool]:
    """Return the folder that holds the image `name`, and whether to keep the folders in `name`.

    The search starts from `root` or, if that is None, near the JSON `file`. Raise InputError if the
    image is not found.
    """
    split = file.stem.rpartition("_")[2]
    inner = ("", split, "images", f"images/{split}", f"{split}/images", "data", "JPEGImages")
    starts = [root] if root else [file.parent, file.absolute().parent.parent]
    for keep_folders in (True, False):
        for folder in (start / below for start in starts for below in inner):
            if (folder / (name if keep_folders else Path(name).name)).is_file():
                return folder, keep_folders
    raise InputError(
        f"{file} names the image '{name}', which was not found. Name its folder: "
        "--set data.root=FOLDER."
    )


def _draw(
    file: Path, image: _Image, shapes: Sequence[tuple[int, _RunLengths | list[list[float]]]]
) -> np.ndarray:
    """Rasterise `shapes`, each (stored value, mask or polygons), to labels [H, W] int32.

    A polygon is a flat list x1, y1, x2, y2 ... in pixels. Other pixels are `UNCOVERED`. COCO does
    not say which of two objects is in front, so the smaller one is put there. `file` is only named
    in errors.
    """
    size, encoded = (image.height, image.width), []
    fault = InputError(
        f"{file}: a mask of {image.file_name} does not fit its size. Export it again."
    )
    for value, shape in shapes:
        if isinstance(shape, list):
            if polygons := [points for points in shape if len(points) >= 6]:
                encoded.append((value, run_lengths.merge(run_lengths.frPyObjects(polygons, *size))))
        elif shape.size != size or (
            isinstance(shape.counts, list) and sum(shape.counts) != np.prod(size)
        ):
            raise fault
        elif isinstance(shape.counts, list):
            encoded.append((value, run_lengths.frPyObjects(shape.model_dump(), *size)))
        else:
            encoded.append((value, shape.model_dump()))
    labels = np.full(size, UNCOVERED, np.int32)
    try:
        for value, runs in sorted(encoded, key=lambda entry: -int(run_lengths.area(entry[1]))):
            labels[run_lengths.decode(runs) > 0] = value
    except ValueError:
        raise fault from None
    return labels
