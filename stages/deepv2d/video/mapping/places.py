"""Recognising places: which keyframes look alike, and which of their SIFT keypoints match."""

from collections.abc import Iterable

import cv2
import numpy as np
from scipy.cluster.vq import kmeans2, vq

from graphkit.data import spread
from graphkit.stages.deepv2d.video.tracking.features import TrackingImage, matching_pairs
from graphkit.stages.deepv2d.video.tracking.spool import Spool

_KEYPOINTS = 500
_WORDS, _SAMPLED_VIEWS = 24, 40


class Places:
    """An index of `images`, which are numbered in order.

    Each is summed up by VLAD (Jégou et al., 2010), over a vocabulary that is learnt from the images
    themselves. Only those summaries stay in memory, at 12 kB an image.
    """

    def __init__(self, images: Iterable[TrackingImage]) -> None:
        self._described: Spool[tuple[np.ndarray, np.ndarray]] = Spool()
        sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.01)
        for image in images:
            allowed = 1 - cv2.resize(image.blocked, image.half.shape[::-1])
            found, descriptors = sift.detectAndCompute(image.half, allowed)
            pixels = 2 * np.array([point.pt for point in found], "f").reshape(-1, 2) + 0.5
            descriptors = descriptors if found else np.zeros((0, 128))
            self._described.append((pixels, descriptors.astype(np.uint8)))
        count = len(self._described)
        sample = np.vstack([self._keypoints(view)[1] for view in spread(count, _SAMPLED_VIEWS)])
        self._summaries = np.zeros((count, _WORDS * 128), "f")
        if len(sample := np.unique(sample, axis=0)) > 10 * _WORDS:
            words = kmeans2(sample, sample[spread(len(sample), _WORDS)], 5, minit="matrix")[0]
            for view in range(count):
                self._summaries[view] = _summary(self._keypoints(view)[1], words)

    def likeness(self, view: int) -> np.ndarray:
        """Return how much each image looks like the image `view`, as cosines."""
        return self._summaries @ self._summaries[view]

    def matches(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels [M, 2] in each of two images of their matching keypoints."""
        (ours, described), (theirs, other) = self._keypoints(first), self._keypoints(second)
        pairs = matching_pairs(described, other)
        return ours[pairs[:, 0]], theirs[pairs[:, 1]]

    def _keypoints(self, view: int) -> tuple[np.ndarray, np.ndarray]:
        """Return an image's keypoints [K, 2], and their descriptors [K, 128] as RootSIFT."""
        pixels, descriptors = self._described[view]
        return pixels, np.sqrt(descriptors / descriptors.sum(1, keepdims=True).clip(1), dtype="f")


def _summary(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Return VLAD [W x 128] of `descriptors` [K, 128]: their offsets from the nearest `words`."""
    sums = np.zeros_like(words)
    if len(descriptors):
        nearest = vq(descriptors, words)[0]
        np.add.at(sums, nearest, descriptors - words[nearest])
    # Each word counts alike, so that a repeated pattern does not outweigh the rest of the view.
    sums /= np.linalg.norm(sums, axis=1, keepdims=True) + 1e-9
    return sums.ravel() / (np.linalg.norm(sums) + 1e-9)
