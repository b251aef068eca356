"""Pairing pictures with masks by their names."""

from collections.abc import Sequence
from pathlib import Path

from graphkit.formats.files import list_files, list_folders
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.masks import pair_masks
from graphkit.stages.deeplab.readers.pairs import Pair


def folders_named(parent: Path, names: Sequence[str]) -> list[Path]:
    """Those that exist, in any letter case, in the order of the lower-case `names`."""
    found = {folder.name.lower(): folder for folder in list_folders(parent)}
    return [found[name] for name in names if name in found]


def pictures(folder: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    return by_frame(list_files(folder, suffixes), key=str)


def pair_folders(image_folder: Path, label_folder: Path, may_lack: bool = False) -> list[Pair]:
    """Pair each image with its mask. With `may_lack`, an image without a mask is skipped."""
    pairs = pair_masks(image_folder, label_folder, skip_unlabelled=may_lack)
    return [Pair(image, mask) for image, mask in pairs]
