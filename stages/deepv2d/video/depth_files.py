"""Writing each frame's depth file and its part of the preview, while the next is computed."""

import importlib.util
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from graphkit import Outputs, warn
from graphkit.stages.deepv2d.data.readers.movie import INSTALL
from graphkit.stages.deepv2d.video.depth_maps import DepthMap
from graphkit.stages.deepv2d.video.preview import Preview
from graphkit.stages.deepv2d.video.tracking.distances import Distances

_FURTHEST = 65535  # millimetres
_WAITING = 8  # frames


class DepthFiles(ExitStack):
    """A context manager that writes depth PNGs of `size` (H, W), and the preview, on a thread.

    Call `start` once, and then `add` for each frame. Nothing else may use `outputs` until the block
    ends.
    """

    def __init__(self, outputs: Outputs, size: tuple[int, int]) -> None:
        super().__init__()
        self._outputs, self._size = outputs, size
        self._preview: Preview | None = None
        self._pending: deque[Future[None]] = deque()
        #: Whether any depth was beyond what a file can hold.
        self.were_clipped = False

    def start(self, preview: Path, size: tuple[int, int], distances: Distances) -> None:
        """Start the writer, and open the video `preview` if PyAV is installed.

        `size` is the (H, W) of the images that `add` will get, and `distances` sets the colour
        range.
        """
        if importlib.util.find_spec("av"):
            file = self.enter_context(self._outputs.writing(preview))
            self._preview = self.enter_context(
                Preview(file, size, 0.75 * distances.near, 2.5 * distances.median)
            )
        else:
            warn(f"There is no {preview.name}, because writing one needs PyAV: {INSTALL}")
        self._writer = self.enter_context(ThreadPoolExecutor(1))
        self.callback(self._wait_until, 0)

    def add(self, file: Path, seconds: float, image: np.ndarray, depth: DepthMap) -> None:
        """Queue `depth` for `file`, as 16-bit millimetres, and for the preview at `seconds`.

        `image` is the frame itself, which only the preview shows.
        """
        self._pending.append(self._writer.submit(self._write, file, seconds, image, depth))
        self._wait_until(_WAITING)

    def _wait_until(self, left: int) -> None:
        """Wait until at most `left` frames are pending, and raise any error from writing them."""
        while len(self._pending) > left:
            self._pending.popleft().result()

    def _write(self, file: Path, seconds: float, image: np.ndarray, depth: DepthMap) -> None:
        metres = depth.at(self._size)
        millimetres = np.rint(1000 * metres)
        self.were_clipped |= bool(millimetres.max() > _FURTHEST)
        png = cv2.imencode(".png", millimetres.clip(0, _FURTHEST).astype(np.uint16))[1]
        self._outputs.write(file, png.tobytes())
        if self._preview:
            shape = image.shape[:2]
            self._preview.add(seconds, image, metres if shape == self._size else depth.at(shape))
