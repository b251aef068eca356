"""Whole labelled images, from files or from a generator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit import InputError
from graphkit.errors import name_some
from graphkit.formats.images import read_indices, read_rgb
from graphkit.stages.deeplab.layouts import SUPERPIXEL_FOLDER, Pair, superpixel_file

IGNORED = -1  # the label of an ignored pixel, whatever the files use
_SLIC_COMPACTNESS = 40


class Scene(ABC):
    """One example before augmentation. Nothing is read until `load`."""

    __slots__ = ()

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The image, [H, W, 3] uint8 RGB, and its labels, [H, W] int32."""

    def superpixels(self, image: np.ndarray, size: int) -> np.ndarray:
        """[H, W] int32 ids for the loaded `image`."""
        return slic(image, size)


@dataclass(frozen=True, slots=True)
class FileScene(Scene):
    pair: Pair
    root: Path
    classes: int
    ignore_label: int

    @property
    def name(self) -> str:
        return str(self.pair.image)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        try:
            image = read_rgb(self.pair.image)
            labels = _read_aligned(self.pair.labels, image)
        except InputError as error:
            if origin := self.pair.origin:
                raise origin.error(str(error)) from None
            raise
        ignored = labels == self.ignore_label
        if (stray := ~ignored & ((labels < 0) | (labels >= self.classes))).any():
            values = name_some(map(str, np.unique(labels[stray])))
            raise InputError(
                f"{self.pair.labels} holds the label {values}, but the classes are 0 to "
                f"{self.classes - 1} and the ignored value is {self.ignore_label}. "
                "Set model.classes or data.ignore_label, or correct the file."
            )
        return image, np.where(ignored, IGNORED, labels)

    def superpixels(self, image: np.ndarray, size: int) -> np.ndarray:
        if (self.root / SUPERPIXEL_FOLDER).is_dir():
            return _read_aligned(superpixel_file(self.root, self.pair.image), image)
        return slic(image, size)


def superpixels_near(path: Path, image: np.ndarray, size: int) -> np.ndarray:
    """For an image outside a data set: its stored map if one lies beside it, or else SLIC's."""
    for root in path.absolute().parents[:2]:
        if (file := superpixel_file(root, path)).is_file():
            return _read_aligned(file, image)
    return slic(image, size)


def slic(image: np.ndarray, size: int) -> np.ndarray:
    """Superpixels of about `size` x `size` pixels."""
    try:
        from skimage import segmentation
    except ImportError:
        raise InputError(
            f"This CRF needs superpixels. Put them in {SUPERPIXEL_FOLDER}/<image>_sp.png, or have "
            "them computed: pip install scikit-image."
        ) from None
    count = max(image.shape[0] * image.shape[1] // size**2, 1)
    return segmentation.slic(image, count, _SLIC_COMPACTNESS, start_label=0).astype(np.int32)


def _read_aligned(path: Path, image: np.ndarray) -> np.ndarray:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise InputError(f"{path} is a JPEG, which blurs whole numbers. Export it again as PNG.")
    values = read_indices(path)
    if values.shape != image.shape[:2]:
        found, wanted = ("x".join(map(str, a.shape[:2])) for a in (values, image))
        raise InputError(f"{path} is {found}, but its image is {wanted}. Save both at one size.")
    return values.astype(np.int32)
