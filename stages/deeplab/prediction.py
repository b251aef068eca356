"""`predict` for segmentation: masks and overlays of the user's images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphkit import InputError, Outputs
from graphkit.formats.files import list_files
from graphkit.formats.images import IMAGE_SUFFIXES, read_rgb
from graphkit.formats.left_out import ANY_PICTURE, DECODED_PICTURES, files_besides, warn_of_left_out
from graphkit.formats.outputs import is_output
from graphkit.stages.deeplab.metrics import Segmenter
from graphkit.stages.deeplab.options import SegmentationData
from graphkit.stages.deeplab.overlays import Painter
from graphkit.stages.deeplab.readers.lists import listed_images
from graphkit.stages.deeplab.scenes import superpixels_near


def predict(
    segment: Segmenter,
    inputs: Sequence[Path],
    output: Path,
    options: SegmentationData,
    superpixel_size: int | None,
    painter: Painter,
) -> list[Path]:
    """Write each image's class indices, class colours and overlay to `output`; return the paths.

    `inputs` are images, folders and list files. `options` say how they are read, and
    `superpixel_size` is None if the model takes no superpixels.
    The results for the images of a subfolder go to a subfolder of the same name.
    """
    images = [found for given in inputs for found in _images_in(given, options.root)]
    outputs = Outputs(path for path, _ in images)
    planned = {
        tuple(outputs.plan(output / folder / name, path) for name in _result_names(path)): path
        for path, folder in images
    }
    for (indices, visual, overlay), path in planned.items():
        example = {"images": read_rgb(path, upright=True, options=options)}
        if options.levels and (not example["images"].any() or example["images"].min() == 255):
            raise InputError(
                f"{path} is all black or all white with data.levels {list(options.levels)}, which "
                "the model was trained with. Scale it as the training pictures were."
            )
        if superpixel_size:
            example["superpixels"] = superpixels_near(path, example["images"], superpixel_size)
        labels = segment(example)["labels"].astype(np.uint8)
        outputs.write_png(indices, labels)
        outputs.write_png(visual, painter.palette[labels])
        outputs.write_png(overlay, painter.overlay(example["images"], labels))
    return outputs.written


def _result_names(image: Path) -> list[str]:
    """Return the file names of an image's class indices, class colours and overlay."""
    return [f"{image.stem}_mask{ending}.png" for ending in ("", "_visual", "_overlay")]


def _images_in(path: Path, root: Path | None) -> list[tuple[Path, Path]]:
    """Return the images that `path` stands for: itself, a folder's, or a .txt list's.

    Each comes with the subfolder of `path` that it lies in. `root` is the folder that a list's
    paths start from.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Give images, a folder of them, or a list file.")
    if not path.is_dir():
        images = listed_images(path, root) if path.suffix.lower() == ".txt" else [path]
        return [(image, Path()) for image in images]
    own = list_files(path, IMAGE_SUFFIXES)
    pictures = [*own, *files_besides(path, ANY_PICTURE, own)]
    masks = {picture.with_name(name) for picture in pictures for name in _result_names(picture)}
    images = [p for p in pictures if p.suffix.lower() in DECODED_PICTURES and p not in masks]
    if not images:
        raise InputError(f"{path} holds no images ({', '.join(DECODED_PICTURES)}).")
    others = sorted(p for p in {*pictures} - {*images} if not is_output(p))
    reason = "They are named like another image's mask, or are of a type that is not read."
    warn_of_left_out(path, others, "picture", reason)
    return [(image, image.parent.relative_to(path)) for image in images]
