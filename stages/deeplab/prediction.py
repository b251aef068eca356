"""Segmenting the user's own pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphkit.errors import InputError
from graphkit.formats.files import list_files
from graphkit.formats.images import IMAGE_SUFFIXES, read_rgb, write_png
from graphkit.stages.deeplab.layouts import listed_images
from graphkit.stages.deeplab.metrics import Segmenter
from graphkit.stages.deeplab.palette import PALETTE
from graphkit.stages.deeplab.scenes import superpixels_near


def predict(
    segment: Segmenter,
    inputs: Sequence[Path],
    output: Path,
    root: Path | None,
    superpixel_size: int | None,
) -> list[Path]:
    """Write `<stem>_mask.png` and `<stem>_mask_visual.png` for images, folders and list files."""
    paths = _distinct_stems([path for given in inputs for path in _images_in(given, root)])
    written = []
    for path in paths:
        example = {"images": read_rgb(path, upright=True)}
        if superpixel_size:
            example["superpixels"] = superpixels_near(path, example["images"], superpixel_size)
        labels = segment(example)["labels"].astype(np.uint8)
        output.mkdir(parents=True, exist_ok=True)
        written.append(write_png(output / f"{path.stem}_mask.png", labels))
        written.append(write_png(output / f"{path.stem}_mask_visual.png", PALETTE[labels]))
    return written


def _images_in(path: Path, root: Path | None) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give images, a folder of them, or a list file.")
    if not path.is_dir():
        return listed_images(path, root) if path.suffix.lower() == ".txt" else [path]
    images = list_files(path, IMAGE_SUFFIXES)
    earlier_results = {f"{p.stem}_mask{kind}.png" for p in images for kind in ("", "_visual")}
    if not images:
        raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    return [image for image in images if image.name not in earlier_results]


def _distinct_stems(paths: Sequence[Path]) -> list[Path]:
    by_stem: dict[str, Path] = {}
    for path in paths:
        other = by_stem.setdefault(path.stem.casefold(), path)
        if other.resolve() != path.resolve():
            raise InputError(
                f"{other} and {path} would both write {path.stem}_mask.png. "
                "Rename one, or predict them into different folders."
            )
    return list(by_stem.values())
