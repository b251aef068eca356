"""COCO's JSON, as most labelling tools can export it: which objects belong to which image."""

import posixpath
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from graphkit import InputError, warn
from graphkit.errors import name_some
from graphkit.formats.files import list_files
from graphkit.formats.scratch import Scratch
from graphkit.stages.deeplab.readers.classes import Class, Classes, is_void
from graphkit.stages.deeplab.readers.coco_outlines import Annotation, draw_objects
from graphkit.stages.deeplab.readers.folders import folders_named
from graphkit.stages.deeplab.readers.json_files import Side, has_key, read_items
from graphkit.stages.deeplab.readers.pairs import Layout, Pair

_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "panoptic")


class _Image(BaseModel):
    id: int | str
    file_name: str
    height: Side
    width: Side


class _Category(BaseModel):
    id: int
    name: str


_LISTS: dict[str, type[BaseModel]] = {
    "images": _Image,
    "annotations": Annotation,
    "categories": _Category,
}


@dataclass(slots=True)
class _ListedImage:
    """An image file that the JSON lists, under one id or several."""

    name: str  # with forward slashes
    size: tuple[int, int]  # height, width
    #: The numbers of its annotations, counted in the order of the file.
    objects: "array[int]" = field(default_factory=lambda: array("q"))


class _Contents:
    """The images and categories of the COCO file at `path`, with their annotations sorted out.

    The annotations themselves wait in a temporary file, so that memory does not grow with them.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.categories: dict[int, str] = {}
        self.images: dict[str, _ListedImage] = {}  # by name
        #: The numbers of the annotations that have no outline.
        self.outlines_lacking: set[int] = set()
        self._by_id: dict[int | str, list[_ListedImage]] = defaultdict(list)
        self._scratch, self._starts = Scratch(), array("q", [0])
        objects: dict[int | str, array[int]] = defaultdict(lambda: array("q"))
        used = set()
        for item in read_items(path, _LISTS, "COCO"):
            if isinstance(item, Annotation):
                objects[item.image_id].append(self._add_annotation(item))
                used.add(item.category_id)
            elif isinstance(item, _Image):
                self._add_image(item)
            elif isinstance(item, _Category):
                self._add_category(item)
        if unknown := used - self.categories.keys():
            raise InputError(
                f"{path} uses the category {min(unknown)}, which its 'categories' lack. Add it."
            )
        self._assign(objects)

    def annotations(self, image: _ListedImage) -> Iterator[Annotation]:
        """Yield the objects of `image`."""
        for number in image.objects:
            start, stop = self._starts[number : number + 2]
            yield Annotation.model_validate_json(self._scratch.read(start, stop - start))

    def _add_annotation(self, annotation: Annotation) -> int:
        """Keep `annotation`, and return its number."""
        number = len(self._starts) - 1
        if annotation.lacks_outline():
            self.outlines_lacking.add(number)
        self._scratch.append(annotation.model_dump_json().encode(), self.path)
        self._starts.append(self._scratch.size)
        return number

    def _add_image(self, entry: _Image) -> None:
        name, size = (
            posixpath.normpath(entry.file_name.replace("\\", "/")),
            (entry.height, entry.width),
        )
        image = self.images.setdefault(name, _ListedImage(name, size))
        if image.size != size:
            raise InputError(
                f"{self.path} lists '{name}' twice, with different sizes. If these are two images, "
                "give each its own file_name."
            )
        if image not in self._by_id[entry.id]:
            self._by_id[entry.id].append(image)

    def _add_category(self, entry: _Category) -> None:
        if (earlier := self.categories.setdefault(entry.id, entry.name)) != entry.name:
            raise InputError(
                f"{self.path} gives the category id {entry.id} to both '{earlier}' and "
                f"'{entry.name}', so the class of its objects is unknown. Give each its own id."
            )

    def _assign(self, objects: Mapping[int | str, Sequence[int]]) -> None:
        """Give each image its annotations. `objects` has their numbers by their `image_id`."""
        spellings: dict[str, list[_ListedImage]] = defaultdict(list)
        if objects.keys() - self._by_id.keys():
            for image_id, images in self._by_id.items():
                spellings[_plain_id(image_id)] += images
        unknown = []
        for image_id, numbers in objects.items():
            images = self._by_id.get(image_id) or spellings.get(_plain_id(image_id), [])
            if len(names := dict.fromkeys(image.name for image in images)) > 1:
                raise InputError(
                    f"{self.path} gives the id {image_id} to {name_some(names, 3)}, so nothing "
                    "says which of them its objects are in. Give each image its own id."
                )
            if images:
                images[0].objects.extend(numbers)
            else:
                unknown.append(image_id)
        if unknown:
            self._report_unknown(unknown, sum(len(objects[image_id]) for image_id in unknown))

    def _report_unknown(self, ids: Sequence[int | str], count: int) -> None:
        """Warn of `count` annotations whose image `ids` are not listed, or raise InputError.

        They are usually left from a larger data set. But if there are enough images without any
        object for them all, the ids may be wrong, and those images would train as background.
        """
        bare = [image.name for image in self.images.values() if not image.objects]
        named = name_some(map(str, ids), 3)
        if len(ids) <= len(bare):
            raise InputError(
                f"{self.path} has annotations for the image id {named}, which its 'images' lack, "
                f"and none for {name_some(bare, 3)}. Correct the ids, or remove those annotations."
            )
        warn(f"Skipped {count} annotations in {self.path}, as it lists no image of the id {named}.")


def _plain_id(image_id: int | str) -> str:
    """Return an id as text without zero padding, so that 7, "7" and "007" are equal."""
    return str(image_id).strip().lstrip("0")


@dataclass(frozen=True, slots=True)
class _Drawing:
    """A function that gives an image's labels, [H, W] int32. `values` is by class name."""

    contents: _Contents
    image: _ListedImage
    values: Mapping[str, int]

    def __call__(self) -> np.ndarray:
        contents, image = self.contents, self.image
        objects = [
            (self.values[contents.categories[annotation.category_id]], annotation)
            for annotation in contents.annotations(image)
        ]
        try:
            return draw_objects(image.size, objects)
        except ValueError:
            raise InputError(
                f"{contents.path}: a mask of {image.name} does not fit its size. Export it again, "
                "with outlines in pixels."
            ) from None


def _split_in(name: str) -> str | None:
    """Return "val", "train" or "test" if a file's or folder's `name` has that word, or None."""
    if re.search(r"(?<![a-z])val(id|idation)?(set|data)?(?![a-z])", name.lower()):
        return "val"
    return next((word for word in ("train", "test") if word in name.lower()), None)


def open_coco(path: Path, root: Path | None) -> Layout | None:
    """List the COCO data of a JSON file or a folder, or return None if the folder has none.

    In a folder, the names of the files or of their folders tell training from validation. `root` is
    the images' folder (None to search near the file).
    """
    files = [path] if path.is_file() else _files_in(path)
    if not files:
        return None
    splits = {file: _split_in(file.stem) or _split_in(file.parent.name) for file in files}
    val = [file for file in files if splits[file] == "val"]
    train = [file for file in files if splits[file] == "train"]
    train = train or [file for file in files if splits[file] is None]
    train, val = (train, val) if train else (val or files, [])
    if len(train) > 1 or len(val) > 1:
        first, second, *_ = train if len(train) > 1 else val
        raise InputError(
            f"{first} and {second.name} both hold labels. Give one as --data, "
            "and any other as --val-data."
        )
    contents = {file: _Contents(file) for file in train + val}
    # Files may number one class differently, so names decide.
    ordered = (sorted(content.categories.items()) for content in contents.values())
    names = dict.fromkeys(name for categories in ordered for _, name in categories)
    values = {name: value for value, name in enumerate(names)}
    pairs, skipped = zip(*(_pairs(c, values, root) for c in contents.values()), strict=True)
    entries = [Class(name, value) for name, value in values.items()]
    classes = Classes(
        [e for e in entries if not is_void(e.name)],
        [e for e in entries if is_void(e.name)],
        train[0],
    )
    folder = path if path.is_dir() else path.parent
    named = [image for images in skipped for image in images]
    return Layout("COCO JSON", folder, pairs[0], pairs[1] if val else [], classes, named)


def _files_in(root: Path) -> list[Path]:
    """Return the COCO instance files in `root` and in its annotation and split folders."""
    inner = folders_named(root, ["annotations", "train", "val", "valid", "validation"])
    files = [file for folder in (root, *inner) for file in list_files(folder, [".json"])]
    return [
        f
        for f in files
        if not f.name.startswith(_OTHER_TASKS) and has_key(f, "categories", "category_id")
    ]


def _pairs(
    contents: _Contents, values: Mapping[str, int], root: Path | None
) -> tuple[list[Pair], list[Path]]:
    """Return a pair for each image, and apart from them the images with an object but no outline.

    `values` maps class names to stored values. `root` is the images' folder, if the user gave it.
    """
    file, lacking = contents.path, contents.outlines_lacking
    kept = [image for image in contents.images.values() if lacking.isdisjoint(image.objects)]
    if not any(image.objects for image in kept):
        raise InputError(
            f"{file} has no image whose objects all have outlines. Export it with segmentation."
        )
    skipped = [name for name, i in contents.images.items() if not lacking.isdisjoint(i.objects)]
    if skipped:
        warn(
            f"Skipped {len(skipped)} of {len(contents.images)} images of {file}, in which an "
            f"object has only a box: {name_some(skipped, 3)}."
        )
    folder, parts = _image_folder(file, [image.name for image in kept], root)
    pairs = [
        Pair(folder / _tail(image.name, parts), file, draw=_Drawing(contents, image, values))
        for image in kept
    ]
    return pairs, [folder / _tail(name, parts) for name in skipped]


def _image_folder(file: Path, names: Sequence[str], root: Path | None) -> tuple[Path, int]:
    """Return the folder that holds the images `names`, and the `parts` to pass to `_tail`.

    Names often start with folders of the machine that exported them. The search starts from `root`
    or, if that is None, near the JSON `file`. Raise InputError if the first image is not found.
    """
    split = file.stem.rpartition("_")[2]
    inner = ("", split, "images", f"images/{split}", f"{split}/images", "data", "JPEGImages")
    starts = [root] if root else [file.parent, file.absolute().parent.parent]
    clash = None
    for parts in range(names[0].count("/") + 1):
        for folder in (start / below for start in starts for below in inner):
            if not (folder / _tail(names[0], parts)).is_file():
                continue
            owners = {_tail(name, parts): name for name in names}
            if len(owners) == len(names):
                return folder, parts
            first = next(name for name in names if owners[_tail(name, parts)] != name)
            clash = clash or (first, owners[_tail(first, parts)], folder / _tail(first, parts))
    if clash:
        raise InputError(
            f"{file} names the images '{clash[0]}' and '{clash[1]}', but there is only {clash[2]}. "
            "Restore their folders, or name where those are: --set data.root=FOLDER."
        )
    raise InputError(
        f"{file} names the image '{names[0]}', which was not found. Name its folder: "
        "--set data.root=FOLDER."
    )


def _tail(name: str, parts: int) -> str:
    """Return the last `parts` parts of the path `name`, or all of it for 0."""
    return "/".join(name.split("/")[-parts:])
