"""The preview video, which shows each frame beside its depth."""

from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path

import numpy as np

from graphkit.formats.pictures import colourise

_TICKS = 90_000  # a second


class Preview(AbstractContextManager["Preview"]):
    """A writer of H.264 in mp4, in which frames keep their times.

    `size` is the (H, W) of one image, and the colours span depths from `near` to `far`.
    """

    def __init__(self, path: Path, size: tuple[int, int], near: float, far: float) -> None:
        import av

        self._range, self._tick = (-1 / near, -1 / far), -1
        self._container = av.open(str(path.absolute()), "w", "mp4")
        self._stream = self._container.add_stream("libx264", 30, {"preset": "veryfast"})
        self._stream.height, self._stream.width = size[0], 2 * size[1]
        self._stream.codec_context.time_base = Fraction(1, _TICKS)

    def add(self, seconds: float, image: np.ndarray, depth: np.ndarray) -> None:
        """Append RGB `image` beside `depth` at time `seconds`. Near is blue, far red, 0 black.

        `image` is uint8 [H, W, 3] and `depth` is [H, W], where (H, W) is the writer's `size`.
        """
        import av

        coloured = colourise(-1 / np.where(depth > 0, depth, np.nan), *self._range)
        frame = av.VideoFrame.from_ndarray(np.hstack([image, coloured]), "rgb24")
        frame.pts = self._tick = max(round(seconds * _TICKS), self._tick + 1)
        self._container.mux(self._stream.encode(frame))

    def __exit__(self, *details: object) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))
