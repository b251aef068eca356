"""Pairing pictures with masks by their names."""

import re
from collections.abc import Sequence
from pathlib import Path

from graphkit import InputError, warn
from graphkit.errors import name_some
from graphkit.formats.files import list_files, list_folders
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.stages.deeplab.readers.pairs import Pair

MASK_SUFFIXES = (*IMAGE_SUFFIXES, ".gif")
_WORD = r"masks?|labels?|seg(?:mentation)?|gt|ann(?:otation)?"
#: What tools add to a picture's name to name its mask.
_MARK = re.compile(
    rf"[_.-](?:{_WORD}|l)$|^(?:{_WORD})[_-]|\.(?:jpe?g|png|bmp|tiff?)$", re.IGNORECASE
)


def folders_named(parent: Path, names: Sequence[str]) -> list[Path]:
    """Those that exist, in any letter case, in the order of the lower-case `names`."""
    found = {folder.name.lower(): folder for folder in list_folders(parent)}
    return [found[name] for name in names if name in found]


def pictures(folder: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    return by_frame(list_files(folder, suffixes), key=str)


def pair_folders(image_folder: Path, label_folder: Path, may_lack: bool = False) -> list[Pair]:
    """The two may be one folder. With `may_lack`, an image without a mask is skipped."""
    if image_folder.resolve() == label_folder.resolve():
        images, labels = apart(image_folder)
    else:
        images, labels = pictures(image_folder), pictures(label_folder, MASK_SUFFIXES)
    if not images:
        raise InputError(f"{image_folder} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    labels = by_frame(
        list(labels.values()),
        lambda f: f.stem if f.stem in images else _MARK.sub("", f.stem, 1),
        key=str,
    )
    if may_lack and (bare := len(images.keys() - labels.keys())) and labels:
        warn(f"Skipped {bare} of {len(images)} images in {image_folder}, which have no mask.")
        images = {stem: image for stem, image in images.items() if stem in labels}
    for found, wanted, folder in ((images, labels, label_folder), (labels, images, image_folder)):
        if alone := [str(path) for stem, path in found.items() if stem not in wanted]:
            raise InputError(
                f"{folder} has no file of the same name for {name_some(alone, 3)}. "
                "Add what is missing, or remove what is left over."
            )
    return [Pair(image, labels[stem]) for stem, image in images.items()]


def apart(folder: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    """The pictures and the masks of a folder that has both, such as a.jpg and a_mask.png."""
    files = list_files(folder, MASK_SUFFIXES)
    stems = {file.stem for file in files}
    masks = {f.stem: f for f in files if _MARK.search(f.stem) and _MARK.sub("", f.stem, 1) in stems}
    return {file.stem: file for file in files if file.stem not in masks}, masks
