"""Finding folders by name, and pairing images with masks."""

from collections.abc import Sequence
from pathlib import Path

from graphkit.formats.files import list_files, list_folders
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.masks import MASK_SUFFIXES, pair_masks, separate_masks
from graphkit.stages.deeplab.readers.pairs import Pair

TRAIN, VAL = ("train", "training"), ("val", "valid", "validation")
_SPLITS = (*TRAIN, *VAL, "test", "testing")
_DEEPEST = 4  # levels of subfolders


def folders_named(parent: Path, names: Sequence[str]) -> list[Path]:
    """Return the subfolders of `parent` that have one of the lower-case `names`, in that order.

    A folder's own name may be in any letter case.
    """
    found = {folder.name.lower(): folder for folder in list_folders(parent)}
    return [found[name] for name in names if name in found]


def images_by_stem(folder: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    """Return the files in `folder` that have one of the `suffixes`, by their stems."""
    return by_frame(list_files(folder, suffixes), key=str)


def with_subfolders(folder: Path, depth: int = _DEEPEST) -> list[Path]:
    """Return `folder` and then the folders below it, apart from those named after a split."""
    inner = [f for f in list_folders(folder) if f.name.lower() not in _SPLITS] if depth else []
    return [folder, *(below for f in inner for below in with_subfolders(f, depth - 1))]


def has_masks(folder: Path, nested: bool) -> bool:
    """Return whether `folder`, or if `nested` one below it, holds a file that could be a mask."""
    folders = with_subfolders(folder) if nested else [folder]
    return any(list_files(each, MASK_SUFFIXES) for each in folders)


def pair_folders(
    image_folder: Path, label_folder: Path, skip_unlabelled: bool = False
) -> list[Pair]:
    """Pair each image with its mask. One without is an error, unless `skip_unlabelled` is set.

    The images in a subfolder are paired too, if the labels have a subfolder of that name.
    """
    is_mixed = image_folder.resolve() == label_folder.resolve()
    folders = [
        (images, label_folder / images.relative_to(image_folder))
        for images in with_subfolders(image_folder)
    ]
    folders = [
        (images, labels)
        for images, labels in folders
        if labels.is_dir()
        and (separate_masks(labels)[1] if is_mixed else list_files(labels, MASK_SUFFIXES))
    ]
    masks: dict[Path, Path] = {}
    for both in folders or [(image_folder, label_folder)]:
        masks.update(pair_masks(*both, skip_unlabelled=skip_unlabelled))
    return [
        Pair(image, mask, is_nested=image.parent != image_folder) for image, mask in masks.items()
    ]
