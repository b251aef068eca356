"""A video once it has been read: its frames at the working size, and its feature tracks."""

from collections.abc import Callable, Iterable

import cv2
import numpy as np

from graphkit import progress
from graphkit.data import spread
from graphkit.stages.deepv2d.video.fixed_parts import fixed_parts
from graphkit.stages.deepv2d.video.tracking.features import TrackingImage, blanked
from graphkit.stages.deepv2d.video.tracking.spool import Spool
from graphkit.stages.deepv2d.video.tracking.tracks import Tracks

_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95]
_CHANGED = 5.0  # grey levels, on average
_SAMPLES = 32  # the frames in which fixed parts are looked for


class StoredFrames:
    """uint8 RGB `images` [H, W, 3], kept on disk as JPEG.

    Decoding is the main cost of 4K video, so it is done once. `count` is the expected number of
    frames, for the progress bar.
    """

    def __init__(self, images: Iterable[np.ndarray], count: int | None) -> None:
        self._jpegs: Spool[np.ndarray] = Spool()
        #: The frames that differ from the last of them before, which leaves out pauses.
        self.changed: list[int] = []
        latest = np.array(np.inf)
        for image in progress(images, "Reading frames", count):
            sample = image[::16, ::16].astype("f")
            if np.abs(sample - latest).mean() > _CHANGED:
                self.changed.append(len(self._jpegs))
                latest = sample
            bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
            self._jpegs.append(cv2.imencode(".jpg", bgr, _JPEG)[1])

    def __len__(self) -> int:
        return len(self._jpegs)

    def __getitem__(self, frame: int) -> np.ndarray:
        return np.asarray(cv2.imdecode(self._jpegs[frame], cv2.IMREAD_COLOR_RGB))


class TrackedVideo:
    """The `frames` of a video, and its feature `tracks`.

    `masked` takes a frame's number, and returns the pixels [H, W] that the user wants left out.
    """

    def __init__(
        self, frames: StoredFrames, masked: Callable[[int], np.ndarray] | None = None
    ) -> None:
        self._frames, self._masked = frames, masked
        samples = [frames.changed[place] for place in spread(len(frames.changed), _SAMPLES)]
        #: [H, W]: the pixels that show something fixed to the camera.
        self.fixed = fixed_parts(map(self._without_masked, samples))
        self.size = self.fixed.shape
        numbers = progress(range(len(frames)), "Following features")
        self.tracks = Tracks(map(self.tracking_image, numbers))

    def image(self, frame: int) -> np.ndarray:
        """Return a frame as uint8 RGB [H, W, 3]."""
        return self._frames[frame]

    def left_out(self, frame: int) -> np.ndarray:
        """Return the pixels [H, W] of a frame that are masked, or fixed to the camera."""
        return self.fixed | self._masked(frame) if self._masked else self.fixed

    def tracking_image(self, frame: int) -> TrackingImage:
        return TrackingImage(self.image(frame), self.left_out(frame))

    def _without_masked(self, frame: int) -> np.ndarray:
        image = self.image(frame)
        return blanked(image, self._masked(frame)) if self._masked else image
