"""Clips cut from recordings that have depth and poses."""

import functools
import math
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from graphkit import InputError, warn
from graphkit.formats.checksums import files_checksum
from graphkit.formats.images import image_size, read_indices, read_rgb
from graphkit.geometry import resize_intrinsics, resize_nearest
from graphkit.stages.deepv2d.data.clips import CACHE_BYTES, Clip, Clips, fill_holes
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.readers.calibration import distortion_refusal
from graphkit.stages.deepv2d.data.readers.frame_cache import FrameCache
from graphkit.stages.deepv2d.options import DeepV2DConfig

#: How many frames to either side are searched for motion: five seconds at 30 Hz.
_REACH = 150
_CHECKED_POSES = 1024
_SATURATED = 65535  # like 0, a sensor's mark for no measurement


class UnusableError(InputError):
    """A recording lacks a whole kind of file, as some published ones do.

    Such a recording is skipped if others are usable. `lacks` names what is missing.
    """

    def __init__(self, folder: Path, lacks: str, remedy: str) -> None:
        super().__init__(f"{folder} has no {lacks}. {remedy}")
        self.lacks = lacks


class Video(ABC):
    """A recording with true depth and poses. The constructor lists files and opens no frame."""

    layout: str
    protocol = "whole"
    #: Stored depth per metre.
    depth_divisor = 1000.0
    #: Whether the poses are in metres. They are in any recording that gives clips.
    is_metric = True
    #: The error to raise if clips are wanted of a recording that can only be scored as a whole.
    clip_refusal: InputError | None = None
    _distortion = np.zeros(0)

    def __init__(self, folder: Path, images: Sequence[Path], depths: Sequence[Path | None]) -> None:
        if not images:
            raise InputError(f"{folder} looks like {self.layout} data, but has no usable frames.")
        self.folder = folder
        self.images = images
        #: None for a frame without depth, which can accompany a keyframe but not be one.
        self.depths = depths
        #: What the listing showed to be wrong, and what is only suspicious.
        self.problems: list[str] = []
        self.warnings: list[str] = []
        #: The number of frames that lack each thing, such as "a pose". These gaps are not errors.
        self.gaps: Counter[str] = Counter()

    def calibration_note(self) -> str | None:
        """Return a sentence for `check-data` if the calibration is not used as it is stored."""
        return None

    @abstractmethod
    def pose(self, frame: int) -> np.ndarray | None:
        """Return the 4x4 camera-to-world pose in metres, or None where tracking was lost."""

    @abstractmethod
    def stored_intrinsics(self) -> np.ndarray:
        """Return fx, fy, cx, cy of the colour images at `stored_size`."""

    @functools.cached_property
    def stored_size(self) -> tuple[int, int]:
        """The (H, W) of the colour images on disk."""
        return image_size(self.images[0])

    @property
    def view_size(self) -> tuple[int, int]:
        """The (H, W), in stored pixels, of the part of a frame that `image` returns."""
        return self.stored_size

    def cache_key(self) -> tuple[object, ...]:
        """Return all that `image` and `resized_depth` depend on, besides arguments and the file."""
        return self.layout, self.stored_size, self.depth_divisor

    def intrinsics(self, size: tuple[int, int]) -> np.ndarray:
        """Return fx, fy, cx, cy for images read at `size` (H, W)."""
        return resize_intrinsics(self.stored_intrinsics(), self.stored_size, size)

    def lens(self, size: tuple[int, int]) -> Lens:
        """Return the lens for images read at `size` (H, W). If it distorts, clips are refused."""
        return Lens(self.intrinsics(size), self._distortion)

    def _keep_lens(self, lens: Lens, file: Path) -> np.ndarray:
        """Note the distortion of the `lens` read from `file`, and return fx, fy, cx, cy."""
        self._distortion = lens.distortion
        if lens.distorts:
            self.clip_refusal = distortion_refusal(lens, file)
        return lens.intrinsics

    def image(self, frame: int, size: tuple[int, int]) -> np.ndarray:
        """Read a frame at `size` (H, W), as uint8 RGB [H, W, 3]."""
        self.check_size(frame)
        return read_rgb(self.images[frame], size)

    def check_size(self, frame: int) -> None:
        """Raise `InputError` if the frame's image differs in size from the first one."""
        if (size := image_size(self.images[frame])) != self.stored_size:
            raise InputError(
                f"{self.images[frame]} is {size[1]}x{size[0]}, but {self.images[0].name} is "
                f"{self.stored_size[1]}x{self.stored_size[0]}. One recording has one camera."
            )

    def depth(self, frame: int, divisor: float | None) -> np.ndarray:
        """Read a frame's depth [H, W] at its stored size, as float32 metres, 0 where unknown.

        `divisor` is the stored value of one metre, or None for the layout's default.
        """
        path = self.depths[frame]
        assert path is not None
        depth = read_depth(path, divisor, self.depth_divisor)
        height, width = self.stored_size
        if not 0.97 < (depth.shape[1] / depth.shape[0]) / (width / height) < 1.03:
            raise InputError(
                f"{path} is {depth.shape[1]}x{depth.shape[0]}, but its image is {width}x{height}. "
                "Depth may have another resolution, but must show the same view."
            )
        return depth

    def resized_depth(self, frame: int, divisor: float | None, size: tuple[int, int]) -> np.ndarray:
        """Read a frame's depth in metres, 0 where unknown, resized to `size` (H, W).

        `divisor` is the stored value of one metre, or None for the layout's default.
        """
        return resize_nearest(self.depth(frame, divisor), size)

    def neighbours(self, frame: int, span: range, count: int, spacing: float) -> list[int]:
        """Return up to `count` frames of `span` near `frame`, nearest first, alternating sides.

        They are `spacing` apart in camera motion (metres plus radians), since neighbours in time
        may show no parallax.
        """
        later = range(frame + 1, min(frame + 1 + _REACH, span.stop))
        earlier = range(frame - 1, max(frame - 1 - _REACH, span.start - 1), -1)
        sides = [self._spaced(frame, side, spacing) for side in (later, earlier)]
        chosen: list[int] = []
        for other in chain.from_iterable(zip_longest(*sides)):
            if other is not None:
                chosen.append(other)
            if len(chosen) == count:
                break
        return chosen

    def _spaced(self, frame: int, side: range, spacing: float) -> Iterator[int]:
        """Yield each frame of `side` that is `spacing` further from `frame` than the last yielded.

        If there is none, yield the furthest. A radian counts as a metre, because both shift a point
        at a depth of one metre by about as much.
        """
        start = self.pose(frame)
        assert start is not None
        reached, furthest, most = 0.0, None, -1.0
        for other in side:
            if (pose := self.pose(other)) is None:
                continue
            change = pose - start
            motion = float(np.linalg.norm(change[:3, 3]) + np.linalg.norm(change[:3, :3]) / 2**0.5)
            if motion >= reached + spacing:
                reached = motion
                yield other
            elif motion >= most:
                furthest, most = other, motion
        if not reached and furthest is not None:
            yield furthest


@dataclass(frozen=True)
class Stretch:
    """A range of a recording's frames that clips may use, and the keyframes within it."""

    video: Video
    span: range
    keyframes: Sequence[int]

    @classmethod
    def of(cls, video: Video, span: range | None = None) -> "Stretch":
        """Return `span` (default: all) of `video`, with each frame that has depth as a keyframe."""
        span = span or range(len(video.images))
        return cls(video, span, [frame for frame in span if video.depths[frame] is not None])


class VideoClips(Clips):
    """Clips from recordings: one for each keyframe of the given stretches.

    `cache_bytes` limits the decoded frames that are kept, by default to `CACHE_BYTES`.
    """

    def __init__(
        self,
        config: DeepV2DConfig,
        training: bool,
        stretches: Sequence[Stretch],
        cache_bytes: int | None = None,
    ) -> None:
        super().__init__(config, training)
        self.stretches = stretches
        self._starts = np.cumsum([0, *(len(stretch.keyframes) for stretch in stretches)])
        videos = list(dict.fromkeys(stretch.video for stretch in stretches))
        if refusal := next(filter(None, (video.clip_refusal for video in videos)), None):
            raise refusal
        if not len(self):
            raise InputError(f"{videos[0].folder} has no frame with both an image and depth.")
        self.protocol = videos[0].protocol
        layouts = " and ".join(dict.fromkeys(video.layout for video in videos))
        plural = "s" if len(videos) > 1 else ""
        self.description = f"{layouts}, {len(self)} clips from {len(videos)} sequence{plural}"
        cache_bytes = CACHE_BYTES if cache_bytes is None else cache_bytes
        frames = cache_bytes // (11 * config.model.height * config.model.width)
        # Only training uses the cache. Evaluating someone else's checkpoint would otherwise write
        # to the cache folder that its config names.
        self._cache = FrameCache(config.input.cache if training else None)
        self._image = functools.lru_cache(frames)(self._read_image)
        self._depths = functools.lru_cache(frames)(self._read_depths)
        self._frames = functools.lru_cache(4096)(self._choose_frames)

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def stored_size(self) -> tuple[int, int]:
        return self.stretches[0].video.view_size

    def with_config(self, config: DeepV2DConfig) -> Clips:
        return VideoClips(config, self.training, self.stretches)

    def name(self, index: int) -> str:
        stretch, place = self._locate(index)
        return str(stretch.video.images[stretch.keyframes[place]])

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        video, keyframe, others = self._frames(index)
        frames = [keyframe, *(others[i] for i in self.choose(len(others), rng))]
        poses = np.linalg.inv(np.array([video.pose(frame) for frame in frames]))
        poses[:, :3, 3] /= self.config.model.unit
        images = np.stack([self._image(video, frame) for frame in frames])
        depth, filled = self._depths(video, keyframe)
        return Clip(images, poses, depth, filled, video.intrinsics(self.config.model.size))

    def content_checksum(self) -> int:
        frames = [(stretch.video, frame) for stretch in self.stretches for frame in stretch.span]
        checksum = files_checksum([video.images[frame] for video, frame in frames])
        depths = [path for video, frame in frames if (path := video.depths[frame])]
        checksum = files_checksum(depths, checksum)
        for video, frame in frames[:: math.ceil(len(frames) / _CHECKED_POSES)]:
            with suppress(InputError):  # training reports it if it reaches that frame
                pose = video.pose(frame)
                numbers = np.append(video.stored_intrinsics(), [] if pose is None else pose)
                # Whole thousandths, since the last bits may differ between machines.
                checksum = zlib.crc32(np.rint(numbers * 1000).astype(np.int64).tobytes(), checksum)
        return checksum

    def has_pose(self, index: int) -> bool:
        stretch, place = self._locate(index)
        return stretch.video.pose(stretch.keyframes[place]) is not None

    def truth(self, index: int) -> np.ndarray:
        video, keyframe, _ = self._frames(index)
        return video.depth(keyframe, self.config.data.depth_divisor)

    def _locate(self, index: int) -> tuple[Stretch, int]:
        """Return the stretch that holds clip `index`, and the clip's index in its `keyframes`."""
        number = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self.stretches[number], index - int(self._starts[number])

    def _choose_frames(self, index: int) -> tuple[Video, int, list[int]]:
        """Return the recording, keyframe and candidate neighbours of clip `index`.

        Poses are first read here, so a keyframe without one is replaced by the next that has one.
        """
        stretch, place = self._locate(index)
        video, spacing = stretch.video, self.config.data.spacing
        for keyframe in chain(stretch.keyframes[place:], reversed(stretch.keyframes[:place])):
            if video.pose(keyframe) is not None and (
                others := video.neighbours(keyframe, stretch.span, self.config.neighbours, spacing)
            ):
                return video, keyframe, others
        raise InputError(f"{video.folder} has no two nearby frames with valid poses. Leave it out.")

    def _read_image(self, video: Video, frame: int) -> np.ndarray:
        """Return a frame at the model's size as uint8 BGR [H, W, 3], through the disk cache."""
        size = self.config.model.size

        def bgr() -> np.ndarray:
            # Plane by plane is three times as quick as copying a reversed view.
            return np.stack(list(np.moveaxis(video.image(frame, size), -1, 0)[::-1]), -1)

        return self._cache.get(video.images[frame], ("image", video.cache_key(), size), bgr)

    def _read_depths(self, video: Video, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a frame's depth [H, W] in the model's size and units: holes as 0, and filled."""
        model, divisor = self.config.model, self.config.data.depth_divisor
        path = video.depths[frame]
        assert path is not None

        def signed() -> np.ndarray:
            """Pack both maps into one, in which the values that fill holes are negative."""
            depth = video.resized_depth(frame, divisor, model.size) / model.unit
            return np.copysign(fill_holes(depth), np.sign(depth) - 0.5)

        settings = "depth", video.cache_key(), model.size, model.unit, divisor
        both = self._cache.get(path, settings, signed)
        filled = np.abs(both)
        return filled * (both > 0), filled


def read_depth(
    path: Path, divisor: float | None = None, default_divisor: float = 1000.0
) -> np.ndarray:
    """Read a depth image or .npy file as float32 metres [H, W], 0 where unknown.

    `divisor` is the stored value of one metre. Without it, integers are divided by
    `default_divisor` and floats are metres already.
    """
    if path.suffix.lower() != ".npy":
        stored = read_indices(path)
    else:
        try:
            stored = np.load(path, mmap_mode="r")  # mapped, so a false header allocates nothing
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path} as a NumPy array: {error}") from None
        if stored.ndim != 2 or stored.dtype.kind not in "uif":
            raise InputError(f"{path} holds {stored.dtype} {stored.shape}, not numbers [H, W].")
    if stored.dtype == np.uint8 and not divisor:
        raise InputError(
            f"{path} has 8 bits, like a picture of depth. Save 16-bit millimetres, "
            "or give the stored value of one metre as --set data.depth_divisor=N."
        )
    divisor = divisor or (1.0 if stored.dtype.kind == "f" else default_divisor)
    if stored.dtype.kind == "f" and not np.isfinite(stored).all():
        warn(f"Depth in {path.parent} holds NaN or infinity, which counts as unknown.")
    known = (stored > 0) & (stored < np.inf) & (stored != _SATURATED)
    return np.where(known, stored, 0).astype(np.float32) / np.float32(divisor)
