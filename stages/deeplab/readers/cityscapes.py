"""Cityscapes (Cordts et al., 2016): leftImg8bit/SPLIT/CITY beside gtFine/SPLIT/CITY."""

from pathlib import Path

from graphkit import InputError
from graphkit.formats.files import list_files, list_folders
from graphkit.stages.deeplab.readers.classes import CITYSCAPES_IDS, CITYSCAPES_TRAIN_IDS, classes_in
from graphkit.stages.deeplab.readers.folders import folders_named, images_by_stem
from graphkit.stages.deeplab.readers.pairs import Layout, Pair


def open_cityscapes(root: Path) -> Layout | None:
    """List the Cityscapes data in `root`, or return None if it has another layout.

    The test split has no labels, and is left out.
    """
    images, labels = (
        folders_named(root, ["leftimg8bit"]),
        folders_named(root, ["gtfine", "gtcoarse"]),
    )
    if not (images and labels):
        return None
    cities = {
        split.name.lower(): list_folders(split) or [split]
        for split in folders_named(images[0], ["train", "val"])
    }
    if not cities:
        raise InputError(f"{images[0]} has neither train/ nor val/. Unpack the images there.")
    first = labels[0] / next(iter(cities.values()))[0].relative_to(images[0])
    own, is_converted = classes_in(root), bool(list_files(first, ["_labeltrainids.png"]))
    ending = f"_{labels[0].name}_{'labelTrainIds' if is_converted else 'labelIds'}.png"
    train, *val = (
        [
            Pair(
                image,
                labels[0]
                / city.relative_to(images[0])
                / (stem.removesuffix("_leftImg8bit") + ending),
            )
            for city in split
            for stem, image in images_by_stem(city).items()
        ]
        for split in cities.values()
    )
    known = CITYSCAPES_TRAIN_IDS if is_converted else CITYSCAPES_IDS
    return Layout("Cityscapes", root, train, val[0] if val else [], own if own.listed else known)
