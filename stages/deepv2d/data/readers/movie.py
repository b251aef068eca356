"""Video files, through PyAV."""

import shlex
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphkit import InputError
from graphkit.stages.deepv2d.data.readers.deinterlacing import deinterlaced
from graphkit.stages.deepv2d.data.readers.footage import Footage, Frame, numbered_name
from graphkit.stages.deepv2d.data.readers.playlists import require_finished
from graphkit.stages.deepv2d.data.readers.shapes import same_shape, size_text

MOVIE_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".h264", ".hevc"),
)
INSTALL = "pip install 'av>=18.1'"
_MAX_PIXELS = 8192 * 4320
_SLACK = 2.5  # frames by which a whole file may end before its stated length
_SHAPE_TOLERANCE = 0.01  # encoders round sizes, as from 1080 rows to 1088


class Movie(Footage):
    """The frames of a video file's main video stream. Times count from its first frame.

    Interlaced frames are deinterlaced. The resolution may change, but the shape may not.
    """

    def __init__(self, path: Path) -> None:
        self.source, self.files = path, [path]
        if not path.is_file():
            raise InputError(f"{path} is no file, and a video is read twice. Save it to a file.")
        require_finished(path)
        with self._opened() as (container, stream):
            if stream.width * stream.height > _MAX_PIXELS:
                raise InputError(
                    f"{path} is {stream.width}x{stream.height}, over 8K. Scale it down."
                )
            self._rate = float(stream.guessed_rate or 30)
            self.count = (
                stream.frames or round((container.duration or 0) / 1e6 * self._rate) or None
            )
            shape = float(stream.sample_aspect_ratio or 1)
        with closing(self._decoded()) as decoded:
            if (first := next(decoded, None)) is None:
                raise InputError(f"No frame of {path} can be decoded. Copy or export it again.")
        tag = first.side_data.get("DISPLAYMATRIX")
        # A row vector (x, y) times this is where the pixel is shown.
        self._display = np.frombuffer(tag, np.int32).reshape(3, 3)[:2, :2] if tag else np.eye(2)
        self._is_sideways = abs(self._display[0, 1]) > abs(self._display[0, 0])
        stored = first.height, first.width
        self.size = stored[::-1] if self._is_sideways else stored
        self.pixel_aspect_ratio = 1 / shape if self._is_sideways else shape

    def likely_names(self) -> list[str]:
        return [numbered_name(0)]

    def frames(self, size: tuple[int, int]) -> Iterator[Frame]:
        height, width = size[::-1] if self._is_sideways else size
        flips = np.where(self._display.sum(0) < 0, -1, 1)
        start, time = None, -1 / self._rate
        for number, (frame, stamp) in enumerate(deinterlaced(self._decoded())):
            start = stamp if start is None else start
            since = None if stamp is None or start is None else stamp - start
            time = since if since is not None and since > time else time + 1 / self._rate
            self._check_shape(frame, number, time)
            image = frame.to_ndarray(
                width=width, height=height, format="rgb24", interpolation="AREA"
            )
            image = (image.swapaxes(0, 1) if self._is_sideways else image)[:: flips[1], :: flips[0]]
            yield Frame(numbered_name(number), time, np.ascontiguousarray(image))

    def _check_shape(self, frame: Any, number: int, time: float) -> None:
        """Raise `InputError` unless PyAV's `frame` has the first one's shape, at any resolution."""
        size = (frame.width, frame.height) if self._is_sideways else (frame.height, frame.width)
        if not same_shape(size, self.size, _SHAPE_TOLERANCE):
            raise InputError(
                f"{self.source} changes shape from {size_text(self.size)} to {size_text(size)} at "
                f"{time:.2f} s (frame {number}), and one camera cannot explain both. Cut it there, "
                f"and give the parts: ffmpeg -i {shlex.quote(str(self.source))} -an -c copy -f "
                f"segment -segment_frames {number} -reset_timestamps 1 part%d{self.source.suffix}"
            )

    def _decoded(self) -> Generator[Any, None, None]:
        """Yield PyAV's frames, and set `damage` at the end if the file is truncated or corrupt."""
        import av

        packets, corrupt, reached = 0, 0, 0.0
        with self._opened() as (container, stream):
            try:
                for packet in container.demux():
                    if packet.pts is not None:
                        end = (packet.pts + (packet.duration or 0)) * packet.time_base
                        reached = max(reached, float(end))
                    if packet.stream is not stream:
                        continue
                    if packet.size > 0:
                        packets += 1
                    try:
                        frames = packet.decode()
                    except av.FFmpegError:
                        corrupt, frames = corrupt + 1, []
                    corrupt += sum(frame.is_corrupt for frame in frames)
                    yield from frames
            except av.FFmpegError:
                corrupt += 1
            stated = (container.duration or 0) / av.time_base
            if container.format.name == "avi":  # truncation changes its duration, not its count
                stated = float(stream.frames * stream.time_base)
            if 0 < reached < stated - _SLACK / self._rate or (packets < stream.frames and corrupt):
                self.damage = f"is truncated: it ends after {reached:.1f} of {stated:.1f} s"
            elif corrupt:
                self.damage = (
                    f"is damaged or truncated: {corrupt} frames could not be decoded whole"
                )

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        """Open the file as PyAV's container and video stream, or raise `InputError`."""
        try:
            import av
        except ImportError:
            raise InputError(f"Reading {self.source} as a video needs PyAV: {INSTALL}") from None
        try:
            # A playlist among the user's files must not reach for the network.
            container = av.open(
                str(self.source.absolute()),
                options={"protocol_whitelist": "file"},
                metadata_errors="replace",
            )
        except av.FFmpegError as error:
            raise InputError(
                f"{self.source} cannot be opened as a video ({error.strerror}). It may be "
                "truncated, since most cameras write the index last. Copy or export it again."
            ) from None
        with container:
            if (stream := container.streams.best("video")) is None:
                raise InputError(f"{self.source} has no video stream. Give a video, or frames.")
            yield container, stream
