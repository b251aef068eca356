"""A video once it has been read: its feature tracks, and its frames at the working size."""

from collections.abc import Iterable

import cv2
import numpy as np

from graphkit import progress
from graphkit.stages.deepv2d.video.tracking.spool import Spool
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks

_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95]


class TrackedVideo:
    """A video's feature `tracks` and its frames, from one pass over uint8 RGB `images`.

    Frames are kept on disk as JPEG, because decoding is the main cost of 4K video. `count` is the
    expected number of frames, for the progress bar.
    """

    def __init__(self, images: Iterable[np.ndarray], count: int | None) -> None:
        self._jpegs: Spool[np.ndarray] = Spool()
        self.tracks = Tracks(map(self._keep, progress(images, "Following features", count)))

    def image(self, frame: int) -> np.ndarray:
        """Return a frame as uint8 RGB [H, W, 3]."""
        return np.asarray(cv2.imdecode(self._jpegs[frame], cv2.IMREAD_COLOR_RGB))

    def _keep(self, image: np.ndarray) -> np.ndarray:
        """Store `image` on disk, and return it unchanged."""
        self._jpegs.append(cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), _JPEG)[1])
        return image
