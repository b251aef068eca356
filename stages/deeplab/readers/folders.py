"""Finding folders by name, and pairing images with masks."""

from collections.abc import Sequence
from pathlib import Path

from graphkit.formats.files import list_files, list_folders
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.masks import pair_masks
from graphkit.stages.deeplab.readers.pairs import Pair


def folders_named(parent: Path, names: Sequence[str]) -> list[Path]:
    """Return the subfolders of `parent` that have one of the lower-case `names`, in that order.

    A folder's own name may be in any letter case.
    """
    found = {folder.name.lower(): folder for folder in list_folders(parent)}
    return [found[name] for name in names if name in found]


def images_by_stem(folder: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> dict[str, Path]:
    """Return the files in `folder` that have one of the `suffixes`, by their stems."""
    return by_frame(list_files(folder, suffixes), key=str)


def pair_folders(
    image_folder: Path, label_folder: Path, skip_unlabelled: bool = False
) -> list[Pair]:
    """Pair each image with its mask. One without is an error, unless `skip_unlabelled` is set."""
    pairs = pair_masks(image_folder, label_folder, skip_unlabelled=skip_unlabelled)
    return [Pair(image, mask) for image, mask in pairs]
