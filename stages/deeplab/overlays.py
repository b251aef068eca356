"""Labels drawn over their image, with a legend."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphkit import Arrays
from graphkit.formats.captions import enlarged, with_legend

_OPACITY = 0.6
_WRONG = (255, 40, 40)
_MOST_NAMED = 24


@dataclass(frozen=True)
class Painter:
    """Draws labels, given the class `names` and a `palette` [256, 3] of uint8 RGB."""

    names: Sequence[str]
    palette: np.ndarray

    def overlay(self, image: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return `labels` [H, W] blended over a grey copy of `image` [H, W, 3], with a legend.

        `image` and the result are uint8 RGB. The legend names the 24 classes with the most pixels.
        The label -1 means ignored.
        """
        numbers, counts = np.unique(labels, return_counts=True)
        named = sorted(numbers[np.argsort(-counts)[:_MOST_NAMED]].tolist())
        entries = [(self.names[n] if n >= 0 else "ignored", self.palette[n]) for n in named]
        return with_legend(_blend(_grey(image), self.palette[labels]), entries)

    def row(self, image: np.ndarray, truth: np.ndarray, predictions: Arrays) -> Arrays:
        """Return one example's panels by caption: the image, truth, prediction and errors.

        The captions are "image", "truth", "prediction" and "errors", and each panel is uint8 RGB.
        `image` is [H, W, 3] uint8 and `truth` is [H, W]. `predictions` has `labels` [H, W], and may
        have `labels_before_crf`, which adds the panel "before the CRF".
        """
        labels, grey = predictions["labels"], _grey(image)
        row = {"image": enlarged(image), "truth": self.overlay(image, truth)}
        if "labels_before_crf" in predictions:
            row["before the CRF"] = self.overlay(image, predictions["labels_before_crf"])
        is_wrong = ((labels != truth) & (truth >= 0))[..., None]
        errors = np.where(is_wrong, _blend(grey, np.array(_WRONG)), grey)
        row["prediction"] = self.overlay(image, labels)
        return {**row, "errors": with_legend(errors, [("wrong class", _WRONG)])}


def _grey(image: np.ndarray) -> np.ndarray:
    """Return `image` in grey, still [H, W, 3] uint8, so that only the classes have colours."""
    return image.mean(axis=2, keepdims=True, dtype=np.float32).astype(np.uint8).repeat(3, 2)


def _blend(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Return the colours `above` laid over `below` at `_OPACITY`, as uint8.

    Both are RGB [..., 3] in 0-255, and are broadcast against each other.
    """
    return (np.float32(1 - _OPACITY) * below + np.float32(_OPACITY) * above).astype(np.uint8)
