"""Tables of image files: in class folders, with masks, or unlabelled."""

import zlib
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from graphkit.data.dataset import Example, Field
from graphkit.data.held_out import hold_out
from graphkit.errors import InputError, name_some
from graphkit.formats.checksums import files_checksum
from graphkit.formats.files import list_files, list_folders
from graphkit.formats.images import IMAGE_SUFFIXES, read_indices, read_rgb
from graphkit.formats.masks import pair_masks
from graphkit.geometry.resizing import resize_nearest
from graphkit.imported.data.table import Fields, Table
from graphkit.imported.options import LABEL, ImportedDataOptions

IMAGE, MASK = "image", "mask"
MASK_FOLDERS = ("masks", "labels", "annotations")


def resize_image(rgb: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize uint8 RGB [H, W, 3] bilinearly to `shape`: (height, width, 1 for grey or 3)."""
    image = Image.fromarray(rgb)
    if image.size != (shape[1], shape[0]):
        image = image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image.convert("L") if shape[2] == 1 else image))


def image_field(rgb: np.ndarray, options: ImportedDataOptions) -> Field:
    """Return the uint8 field for images, sized as `options` say, or else like the sample `rgb`.

    `rgb` is [H, W, 3], and the field's shape is (height, width, `options.channels`).
    """
    return Field(
        (options.height or rgb.shape[0], options.width or rgb.shape[1], options.channels), "uint8"
    )


def _size(field: Field) -> tuple[int, ...]:
    """Return the shape of a field of images or masks, which never varies."""
    return cast(tuple[int, ...], field.shape)


class ImageFiles(Table):
    """A table of image files as the field `image`, each rotated upright by its EXIF tag."""

    kind = "images"

    def __init__(self, files: Sequence[Path], options: ImportedDataOptions) -> None:
        self.files, self.image_fields = files, frozenset([IMAGE])
        first = read_rgb(files[0], upright=True)
        self.fields = {IMAGE: image_field(first, options)}

    def __len__(self) -> int:
        return len(self.files)

    def name(self, index: int) -> str:
        return str(self.files[index])

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        if IMAGE not in wanted:
            return {}
        return {
            IMAGE: resize_image(read_rgb(self.files[index], upright=True), _size(wanted[IMAGE]))
        }

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        return files_checksum([self.files[row] for row in rows])


class ClassFolders(ImageFiles):
    """A table of the images in one subfolder per class. `label` is the index in `classes`."""

    def __init__(self, folder: Path, options: ImportedDataOptions) -> None:
        found = {inner.name: list_files(inner, IMAGE_SUFFIXES) for inner in list_folders(folder)}
        if empty := [name for name, files in found.items() if not files]:
            raise InputError(
                f"{folder} is read as class folders, but no image lies directly in "
                f"{name_some(empty)}. Remove that folder, or give the one that holds the classes."
            )
        # Sorted as Keras and most scripts do, except that 2 comes before 10.
        numbered = all(name.isdecimal() for name in found)
        self.classes = options.classes or tuple(found if numbered else sorted(found))
        if unknown := [name for name in found if name not in self.classes]:
            raise InputError(
                f"{folder} has the class {name_some(unknown)}, and the model's are "
                f"{name_some(self.classes, 10)}. Rename or remove that folder."
            )
        present = [(label, name) for label, name in enumerate(self.classes) if name in found]
        super().__init__([file for _, name in present for file in found[name]], options)
        self._labels = [label for label, name in present for _ in found[name]]
        self.fields = {**self.fields, LABEL: Field((), "int32")}
        self.kind = f"images in {len(found)} class folders"

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        return {**super().example(index, rng, wanted), LABEL: np.int32(self._labels[index])}

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        labels = np.array([self._labels[row] for row in rows], np.int32)
        return zlib.crc32(labels.tobytes(), super().checksum(rows, wanted))

    def split(self) -> tuple[Sequence[int], Sequence[int]]:
        """Return (training rows, held-out rows), holding out the last examples of each class."""
        parts = [
            hold_out(list(run)) for _, run in groupby(range(len(self)), self._labels.__getitem__)
        ]
        return [i for head, _ in parts for i in head], [i for _, tail in parts for i in tail]


class ImagesWithMasks(ImageFiles):
    """A table of images with masks. A mask's stored values are both `label` and `mask`."""

    kind = "images with masks"

    def __init__(self, images: Path, masks: Path, options: ImportedDataOptions) -> None:
        pairs = pair_masks(images, masks)
        super().__init__([image for image, _ in pairs], options)
        self._masks = [mask for _, mask in pairs]
        mask = Field(self.fields[IMAGE].shape[:2], "int32")
        self.fields = {**self.fields, LABEL: mask, MASK: mask}
        self.image_fields = frozenset(self.fields)

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        return files_checksum([self._masks[row] for row in rows], super().checksum(rows, wanted))

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        image = read_rgb(self.files[index], upright=True)
        mask = read_indices(self._masks[index], upright=True)
        if image.shape[:2] != mask.shape:
            raise InputError(
                f"{self.files[index]} is {image.shape[0]}x{image.shape[1]} as a viewer shows it, "
                f"and {self._masks[index]} is {mask.shape[0]}x{mask.shape[1]}. Save both alike."
            )
        return {
            name: resize_image(image, _size(field))
            if name == IMAGE
            else resize_nearest(mask, _size(field)[:2])
            for name, field in wanted.items()
            if name in self.fields
        }
