"""Pairing images with their segmentation masks by file name."""

import re
from pathlib import Path

from graphkit.errors import InputError, name_some
from graphkit.formats.files import list_files
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.notices import warn

__all__ = ["MASK_SUFFIXES", "pair_masks", "separate_masks"]

MASK_SUFFIXES = (*IMAGE_SUFFIXES, ".gif")
_WORD = r"masks?|labels?|seg(?:mentation)?|gt|ann(?:otation)?"
#: What annotation tools add to an image's name to name its mask.
_AFFIX = re.compile(
    rf"[_.-](?:{_WORD}|l)$|^(?:{_WORD})[_-]|\.(?:jpe?g|png|bmp|tiff?)$", re.IGNORECASE
)


def pair_masks(
    image_folder: Path, mask_folder: Path, *, skip_unlabelled: bool = False
) -> list[tuple[Path, Path]]:
    """Return (image, mask) for each image, in natural order. The two folders may be the same.

    A mask is named like its image, perhaps with an affix such as `_mask` or `gt_`. A file without
    a partner is an error, except that `skip_unlabelled` leaves such images out with a warning.
    """
    if image_folder.resolve() == mask_folder.resolve():
        images, masks = separate_masks(image_folder)
    else:
        images = by_frame(list_files(image_folder, IMAGE_SUFFIXES), key=str)
        masks = by_frame(list_files(mask_folder, MASK_SUFFIXES), key=str)
    if not images:
        raise InputError(f"{image_folder} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    masks = by_frame(
        list(masks.values()),
        lambda file: file.stem if file.stem in images else _without_affix(file.stem),
        key=str,
    )
    unlabelled = len(images.keys() - masks.keys())
    if skip_unlabelled and unlabelled and masks:
        warn(f"Skipped {unlabelled} of {len(images)} images in {image_folder}, which have no mask.")
        images = {stem: image for stem, image in images.items() if stem in masks}
    for found, partners, folder in ((images, masks, mask_folder), (masks, images, image_folder)):
        if alone := [str(path) for stem, path in found.items() if stem not in partners]:
            raise InputError(
                f"{folder} has no file of the same name for {name_some(alone, 3)}. "
                "Add what is missing, or remove what is left over."
            )
    return [(image, masks[stem]) for stem, image in images.items()]


def separate_masks(folder: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    """Return the images and the masks of a folder that mixes them, each by its file's stem.

    A file is a mask if it is named like another plus an affix, as a_mask.png is beside a.jpg. A
    mask's key keeps the affix: that pair has the keys `a` and `a_mask`.
    """
    files = list_files(folder, MASK_SUFFIXES)
    stems = {file.stem for file in files}
    masks = {
        file.stem: file
        for file in files
        if _AFFIX.search(file.stem) and _without_affix(file.stem) in stems
    }
    return {file.stem: file for file in files if file.stem not in masks}, masks


def _without_affix(stem: str) -> str:
    """Return a mask's file stem without its affix, so that `a_mask` and `gt_a` give `a`."""
    return _AFFIX.sub("", stem, count=1)
