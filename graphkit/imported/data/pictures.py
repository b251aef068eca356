"""Tables of image files: in class folders, with masks, or unlabelled."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from graphkit.data.dataset import Arrays, Example, Field
from graphkit.data.pictures import unusual_pictures
from graphkit.errors import InputError, name_some
from graphkit.formats.checksums import files_checksum
from graphkit.formats.decoding import decode
from graphkit.formats.files import list_files, list_folders
from graphkit.formats.images import IMAGE_SUFFIXES, read_indices
from graphkit.formats.left_out import ANY_PICTURE, DECODED_PICTURES, files_besides, warn_of_left_out
from graphkit.formats.levels import StoredPicture
from graphkit.formats.masks import pair_masks
from graphkit.geometry.resizing import resize_nearest
from graphkit.imported.data.channels import load_picture, picture_field
from graphkit.imported.data.class_numbers import ordered_classes
from graphkit.imported.data.table import Fields, Table
from graphkit.imported.options import LABEL, ImportedDataOptions

IMAGE, MASK = "image", "mask"
MASK_FOLDERS = ("masks", "labels", "annotations")


def list_pictures(folder: Path, options: ImportedDataOptions) -> list[Path]:
    """List the pictures in `folder`, and in its subfolders unless `options.listing` is shallow."""
    if options.listing == "shallow":
        return list_files(folder, IMAGE_SUFFIXES)
    return list_files(folder, DECODED_PICTURES, recursive=True)


def lack_a_range(samples: Sequence[StoredPicture]) -> bool:
    """Return whether any of `samples` holds floats or signed integers, which have no white."""
    return any(sample.bands.dtype not in (np.uint8, np.uint16) for sample in samples)


def describe_pictures(samples: Sequence[StoredPicture], options: ImportedDataOptions) -> str:
    """Return what is unusual about `samples` and how they are read, as sentences, or else ""."""
    sentences = []
    if (deep := [sample for sample in samples if sample.is_deep]) and not options.levels:
        low, high = min(p.bands.min() for p in deep), max(p.bands.max() for p in deep)
        white = 65535 if deep[0].bands.dtype == np.uint16 else 255
        sentences.append(
            f"The pictures have {deep[0].depth} values, such as {low:g} to {high:g}. 0 is taken "
            f"for black and {white} for white, unless data.levels gives others."
        )
    is_transparent = any(s.alpha is not None and s.alpha.min() < 1 for s in samples)
    if is_transparent and options.transparency == "blend":
        sentences.append(
            "The pictures have transparent parts, which are blended onto a plain ground unless "
            "the model takes alpha or data.transparency is ignore."
        )
    return " ".join(sentences)


class ImageFiles(Table):
    """A table of image files as the field `image`, each rotated upright by its EXIF tag."""

    kind = "images"

    def __init__(self, files: Sequence[Path], options: ImportedDataOptions) -> None:
        self.files, self.image_fields, self._options = files, frozenset([IMAGE]), options
        samples = [decode(files[0], upright=True), *unusual_pictures(files)]
        self.fields = {IMAGE: picture_field(samples, options)}
        self.remark = describe_pictures(samples, options)
        self.unscaled_fields = frozenset([IMAGE] if lack_a_range(samples) else [])

    def __len__(self) -> int:
        return len(self.files)

    def name(self, index: int) -> str:
        return str(self.files[index])

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        if IMAGE not in wanted:
            return {}
        file = self.files[index]
        return {IMAGE: load_picture(file, str(file), wanted[IMAGE], self._options)[0]}

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        return files_checksum([self.files[row] for row in rows])


class ClassFolders(ImageFiles):
    """A table of the images in one subfolder per class. `label` is the index in `classes`."""

    def __init__(self, folder: Path, options: ImportedDataOptions) -> None:
        found = {inner.name: list_pictures(inner, options) for inner in list_folders(folder)}
        if empty := [name for name, files in found.items() if not files]:
            raise InputError(
                f"{folder} is read as class folders, but there is no image in {name_some(empty)}. "
                "Remove that folder, or give the one that holds the classes."
            )
        self.classes = ordered_classes(found, options)
        if unknown := [name for name in found if name not in self.classes]:
            raise InputError(
                f"{folder} has the class {name_some(unknown)}, and the model's are "
                f"{name_some(self.classes, 10)}. Rename or remove that folder."
            )
        present = [(label, name) for label, name in enumerate(self.classes) if name in found]
        super().__init__([file for _, name in present for file in found[name]], options)
        labels, sizes = zip(*((label, len(found[name])) for label, name in present), strict=True)
        self.labels = np.repeat(np.array(labels, np.int32), sizes)
        self.fields = {**self.fields, LABEL: Field((), "int32")}
        is_nested = any(files[-1].parent.parent != folder for files in found.values())
        self.kind = f"images in {len(found)} class folders{' and their subfolders' * is_nested}"

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        return {**super().example(index, rng, wanted), LABEL: self.labels[index]}

    def batch(self, indices: np.ndarray, wanted: Fields) -> Arrays | None:
        return None if IMAGE in wanted else {LABEL: self.labels[indices]}

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        return zlib.crc32(self.labels[np.asarray(rows)].tobytes(), super().checksum(rows, wanted))


class ImagesWithMasks(ImageFiles):
    """A table of images with masks. A mask's stored values are both `label` and `mask`."""

    kind = "images with masks"

    def __init__(self, images: Path, masks: Path, options: ImportedDataOptions) -> None:
        pairs = pair_masks(images, masks)
        skipped = files_besides(images, ANY_PICTURE, [file for pair in pairs for file in pair])
        reason = f"Only {', '.join(IMAGE_SUFFIXES)} files directly in that folder are read."
        warn_of_left_out(images, skipped, "picture", reason)
        super().__init__([image for image, _ in pairs], options)
        self._masks = [mask for _, mask in pairs]
        mask = Field(self.fields[IMAGE].shape[:2], "int32")
        self.fields = {**self.fields, LABEL: mask, MASK: mask}
        self.image_fields = frozenset(self.fields)

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        return files_checksum([self._masks[row] for row in rows], super().checksum(rows, wanted))

    def mask(self, index: int) -> np.ndarray:
        """Return the stored values [H, W] of example `index`'s mask, upright."""
        return read_indices(self._masks[index], upright=True)

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        mask, file = self.mask(index), self.files[index]
        example = {
            name: resize_nearest(mask, cast(tuple[int, int], field.shape))
            for name, field in wanted.items()
            if name in (LABEL, MASK)
        }
        if IMAGE in wanted:
            example[IMAGE], size = load_picture(file, str(file), wanted[IMAGE], self._options)
            if size != mask.shape:
                raise InputError(
                    f"{file} is {size[0]}x{size[1]} as a viewer shows it, and "
                    f"{self._masks[index]} is {mask.shape[0]}x{mask.shape[1]}. Save both alike."
                )
        return example
