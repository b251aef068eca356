"""Whole labelled images, from files or from a generator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.formats.images import exif_turn, read_indices, read_rgb
from graphkit.stages.deeplab.options import SegmentationData
from graphkit.stages.deeplab.readers.masks import MaskDecoder
from graphkit.stages.deeplab.readers.pairs import Pair

SUPERPIXEL_FOLDER = "sp_seg"
_SLIC_COMPACTNESS = 40


class Scene(ABC):
    """One example before augmentation. Nothing is read until `load`."""

    __slots__ = ()

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the image, [H, W, 3] uint8 RGB, and its labels, [H, W] int32 (-1 is ignored)."""

    def superpixels(self, image: np.ndarray, size: int) -> np.ndarray:
        """Return superpixel ids [H, W] int32 for the loaded `image`.

        Computed superpixels are about `size` pixels on a side.
        """
        return slic(image, size)


@dataclass(frozen=True, slots=True)
class FileScene(Scene):
    """A scene on disk, in the data set's folder `root`.

    The image is rotated upright by its EXIF tag, as `predict` and labelling tools show it.
    """

    pair: Pair
    root: Path
    decoder: MaskDecoder
    options: SegmentationData

    @property
    def name(self) -> str:
        return str(self.pair.image)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        try:
            image = read_rgb(self.pair.image, upright=True, options=self.options)
            return image, self._aligned(self.decoder.labels(self.pair), self.pair.labels, image)
        except InputError as error:
            if origin := self.pair.origin:
                raise origin.error(str(error)) from None
            raise

    def superpixels(self, image: np.ndarray, size: int) -> np.ndarray:
        if not (self.root / SUPERPIXEL_FOLDER).is_dir():
            return slic(image, size)
        file = superpixel_file(self.root, self.pair.image)
        return self._aligned(read_indices(file).astype(np.int32), file, image)

    def _aligned(self, values: np.ndarray, file: Path, image: np.ndarray) -> np.ndarray:
        """Return the mask or superpixels `values` [H, W] oriented like the upright `image`.

        They get the image's EXIF rotation if their size or `masks_as_stored` calls for it. Raise
        InputError, naming `file`, if the sizes still differ.
        """
        turn = exif_turn(self.pair.image)
        if turn and (self.options.masks_as_stored or values.shape != image.shape[:2]):
            values = turn(values) if turn(values).shape == image.shape[:2] else values
        return _same_size(values, file, image, self.pair.image)


def superpixel_file(root: Path, image: Path) -> Path:
    """Return the path at which the data set in `root` would store an image's superpixels."""
    return root / SUPERPIXEL_FOLDER / f"{image.stem}_sp.png"


def superpixels_near(path: Path, image: np.ndarray, size: int) -> np.ndarray:
    """Return superpixel ids [H, W] int32 for `image`, which was read from `path`.

    They come from an sp_seg folder beside the file or one level up, or else from `slic`. `size` is
    the rough side of a computed superpixel, in pixels. Stored ones ignore it.
    """
    for root in path.absolute().parents[:2]:
        if (file := superpixel_file(root, path)).is_file():
            return _same_size(read_indices(file).astype(np.int32), file, image, path)
    return slic(image, size)


def slic(image: np.ndarray, size: int) -> np.ndarray:
    """Compute SLIC superpixels of about `size` x `size` pixels for an RGB image, as ids [H, W]."""
    try:
        from skimage import segmentation
    except ImportError:
        raise InputError(
            f"This CRF needs superpixels. Put them in {SUPERPIXEL_FOLDER}/<image>_sp.png, or have "
            "them computed: pip install scikit-image."
        ) from None
    count = max(image.shape[0] * image.shape[1] // size**2, 1)
    return segmentation.slic(image, count, _SLIC_COMPACTNESS, start_label=0).astype(np.int32)


def _same_size(values: np.ndarray, path: Path, image: np.ndarray, image_path: Path) -> np.ndarray:
    """Return `values` [H, W], read from `path`, or raise InputError if `image` has another size."""
    if values.shape != image.shape[:2]:
        found, wanted = ("x".join(map(str, a.shape[:2])) for a in (values, image))
        raise InputError(
            f"{path} is {found}, but its image is {wanted} ({image_path}). Save both at one size."
        )
    return values
