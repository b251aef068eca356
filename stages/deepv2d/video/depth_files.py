"""Writing each frame's depth, its confidence and its part of the preview, on a thread."""

import importlib.util
import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from graphkit import Outputs, warn
from graphkit.stages.deepv2d.data.readers.movie import INSTALL
from graphkit.stages.deepv2d.video.depth.maps import DepthMap
from graphkit.stages.deepv2d.video.preview import Preview
from graphkit.stages.deepv2d.video.tracking.distances import Distances

DEPTH, CONFIDENCE = "depth", "confidence"
#: The depth that 1 stands for in a file, in the path's unit, and the largest value of a file.
USUAL_STEP, LARGEST_VALUE = 0.001, 65535
#: The median depths for which the usual step is fine enough, and reaches far enough.
_USUAL_MEDIANS = (0.1, 40.0)
_LEAST_METRIC = 0.02  # metres
_WAITING = 8  # frames


def depth_step(distances: Distances, is_metric: bool) -> float:
    """Return the depth that 1 stands for in the files of a scene with typical `distances`.

    It is a thousandth of the path's unit, unless that does not suit 16 bits. Then it is the power
    of ten that makes the median 1,000 to 10,000. Metric depth leaves millimetres only if they
    would hold hardly any of the scene.
    """
    near, median = distances
    if is_metric and median >= _LEAST_METRIC and near < LARGEST_VALUE * USUAL_STEP:
        return USUAL_STEP
    if _USUAL_MEDIANS[0] <= median <= _USUAL_MEDIANS[1]:
        return USUAL_STEP
    return 10.0 ** (math.floor(math.log10(median)) - 3)


def frame_files(output: Path, name: str) -> tuple[Path, Path]:
    """Return the depth file and the confidence file of the frame `name`, in the folder `output`."""
    return output / DEPTH / f"{name}.png", output / CONFIDENCE / f"{name}.png"


class DepthFiles(ExitStack):
    """A context manager that writes PNGs of `size` (H, W) and the preview into `folder`.

    Depth is stored in multiples of `step`. Call `start` once, and then `add` for each frame.
    Nothing else may use `outputs` until the block ends.
    """

    def __init__(self, outputs: Outputs, folder: Path, size: tuple[int, int], step: float) -> None:
        super().__init__()
        self._outputs, self._folder, self._size, self._step = outputs, folder, size, step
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

    def add(self, name: str, seconds: float, image: np.ndarray, depth: DepthMap) -> None:
        """Queue `depth` for the files of the frame `name`, and for the preview at `seconds`.

        `image` is the frame itself, which only the preview shows.
        """
        self._pending.append(self._writer.submit(self._write, name, seconds, image, depth))
        self._wait_until(_WAITING)

    def _wait_until(self, left: int) -> None:
        """Wait until at most `left` frames are pending, and raise any error from writing them."""
        while len(self._pending) > left:
            self._pending.popleft().result()

    def _write(self, name: str, seconds: float, image: np.ndarray, depth: DepthMap) -> None:
        values = depth.at(self._size)
        steps = np.rint(values / self._step)
        self.were_clipped |= bool(steps.max() > LARGEST_VALUE)
        # Rounding must not turn a small depth or confidence into 0, which means unknown.
        known = values > 0
        stored = steps.clip(1, LARGEST_VALUE).astype(np.uint16) * known
        levels = np.maximum(cv2.convertScaleAbs(depth.confidence_at(self._size), alpha=255), 1)
        pictures = stored, levels * known
        for file, picture in zip(frame_files(self._folder, name), pictures, strict=True):
            self._outputs.write(file, cv2.imencode(".png", picture)[1].tobytes())
        if self._preview:
            shape = image.shape[:2]
            self._preview.add(seconds, image, values if shape == self._size else depth.at(shape))
