"""A video once it has been read: its tracked features, and its pictures at the working size."""

from collections.abc import Iterable

import cv2
import numpy as np

from graphkit import progress
from graphkit.stages.deepv2d.video.tracking.spool import Spool
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks

_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95]


class Filmed:
    """The source is decoded once, which is the main cost of 4K. Pictures wait on disk."""

    def __init__(self, images: Iterable[np.ndarray], count: int | None) -> None:
        self._pictures: Spool[np.ndarray] = Spool()
        self.tracks = Tracks(map(self._keep, progress(images, "Following features", count)))

    def image(self, frame: int) -> np.ndarray:
        """[H, W, 3] uint8 RGB."""
        return np.asarray(cv2.imdecode(self._pictures[frame], cv2.IMREAD_COLOR_RGB))

    def _keep(self, image: np.ndarray) -> np.ndarray:
        self._pictures.append(
            cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), _JPEG)[1]
        )
        return image
