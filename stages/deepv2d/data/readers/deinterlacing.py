"""Removing the combing from interlaced video, with FFmpeg's filter through PyAV."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, groupby
from typing import Any

import numpy as np

#: In a progressive picture, neighbouring rows are more alike than rows two apart. A picture counts
#: as combed if they differ this many times as much, and by at least so many grey levels more.
_COMBED_RATIO, _COMBED_LEVELS = 1.15, 0.5
_COLUMN_STEP = 8


def deinterlaced(frames: Iterable[Any]) -> Iterator[tuple[Any, float | None]]:
    """Yield one progressive frame for each of PyAV's `frames`, with that frame's time in seconds.

    An interlaced frame keeps its first field. Progressive video passes unchanged.
    """
    # A filter graph takes frames of only one size and format.
    for _, run in groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        yield from _deinterlaced_run(run)


def _deinterlaced_run(frames: Iterator[Any]) -> Iterator[tuple[Any, float | None]]:
    """Pass on `frames` of one size and format, through the filter from the first that needs it."""
    for frame in frames:
        if frame.interlaced_frame or _is_combed(frame):
            yield from _filtered(frame, frames)
            return
        yield frame, frame.time


def _is_combed(frame: Any) -> bool:
    """Return whether `frame` shows combing, as it does if a conversion has dropped its flag."""
    luma = frame.format.components[0]
    if not (frame.format.is_planar and luma.is_luma and luma.bits == 8) or frame.height < 16:
        return False
    plane = frame.planes[0]
    rows = np.frombuffer(plane, np.uint8).reshape(frame.height, -1)
    rows = rows[:, : frame.width : _COLUMN_STEP].astype(np.int16)
    near, far = (np.abs(rows[step:] - rows[:-step]).mean() for step in (1, 2))
    return bool(near > _COMBED_RATIO * far + _COMBED_LEVELS)


def _filtered(first: Any, rest: Iterator[Any]) -> Iterator[tuple[Any, float | None]]:
    """Deinterlace `first` and the `rest`, which have its size and format. See `deinterlaced`."""
    import av

    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=first.width,
        height=first.height,
        format=first.format,
        time_base=first.time_base or Fraction(1, 30),
    )
    which = "interlaced" if first.interlaced_frame else "all"
    deinterlacer = graph.add("yadif", f"mode=send_frame:deint={which}")
    graph.link_nodes(source, deinterlacer, graph.add("buffersink")).configure()
    times: deque[float | None] = deque()  # the filter answers a frame late, in another time base
    for frame in chain([first], rest, [None]):
        if frame is not None:
            times.append(frame.time)
        graph.vpush(frame)
        while True:
            try:
                result = graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                break
            yield result, times.popleft()
