"""Clips, whatever their source, and how one becomes a training example."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image
from scipy import ndimage

from graphkit import READ_KEY, WRITE_KEY, Dataset, Example, InputError
from graphkit.data import indices_to_score
from graphkit.stages.deepv2d.options import DeepV2DConfig

#: The most bytes that one kind of decoded frame may occupy in a data set's cache.
CACHE_BYTES = 160 * 2**20
_BAND = 32  # rows
_PIECE = 2**16  # pixels


@dataclass(frozen=True)
class Clip:
    """N frames at the model's size, the keyframe first. Lengths are in the model's units."""

    images: np.ndarray  # [N, H, W, 3] BGR, 0..255
    poses: np.ndarray  # [N, 4, 4] world to camera; NaN where a test set has none
    depth: np.ndarray  # [H, W] of the keyframe, 0 where unknown
    filled: np.ndarray  # [H, W] the same, each hole taking its nearest known value
    intrinsics: np.ndarray  # [4] fx, fy, cx, cy

    def rgb(self) -> np.ndarray:
        """Return the frames as uint8 RGB [N, H, W, 3]."""
        return np.ascontiguousarray(self.images[..., ::-1], np.uint8)

    def relative_poses(self) -> np.ndarray:
        """Return float64 transforms [N, 4, 4] from the keyframe's camera to each camera."""
        poses = self.poses.astype(np.float64)
        return poses @ np.linalg.inv(poses[0])


class Clips(Dataset):
    """A data set of clips. Training examples are also recoloured and zoomed at random."""

    #: The evaluation protocol that this kind of data is usually scored by.
    protocol = "whole"
    #: The rounds of inference, if these clips are a published test set that prescribes them.
    rounds: int | None = None

    def __init__(self, config: DeepV2DConfig, training: bool) -> None:
        self.config = config
        self.training = training

    @abstractmethod
    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        """Load the clip `index`.

        With `rng`, and `data.neighbours` set, the frames that join the keyframe are drawn at
        random.
        """

    @property
    def stored_size(self) -> tuple[int, int]:
        """The frames' (H, W) before they are resized for the model."""
        return self.config.model.size

    def with_config(self, config: DeepV2DConfig) -> "Clips":
        """Return the same data, read with the frame size and clip length of `config`."""
        return type(self)(config, self.training)

    def content_checksum(self) -> int:
        """Return 0, as synthetic clips depend only on the settings. File readers override this."""
        return 0

    def has_pose(self, index: int) -> bool:
        """Return whether the clip's keyframe has a pose. If not, `clip` uses a nearby keyframe."""
        return True

    def indices_to_score(self, most: int | None) -> list[int]:
        """Return at most `most` (None: all) well spread indices of clips that have a pose.

        If none of them has a pose, the result is [0].
        """
        chosen = indices_to_score(len(self), most, self.config.validation)
        return [index for index in chosen if self.has_pose(index)] or [0]

    def truth(self, index: int) -> np.ndarray:
        """Return the keyframe's true depth [H, W] in metres, at its measured resolution."""
        return self.clip(index).depth * self.config.model.unit

    def choose(self, available: int, rng: np.random.Generator | None) -> list[int]:
        """Return `model.frames - 1` indices below `available`: the neighbours that join a keyframe.

        They are random if `rng` is given and `data.neighbours` is set, and otherwise in order. They
        repeat if too few are available.
        """
        shuffled = rng is not None and self.config.data.neighbours is not None
        order = rng.permutation(available) if rng and shuffled else np.arange(available)
        return np.resize(order, self.config.model.frames - 1).tolist()

    def example(self, index: int, rng: np.random.Generator) -> Example:
        clip, key = self.clip(index, rng if self.training else None), -1
        if self.training:
            if rng.random() < 0.5:
                clip = replace(clip, images=recolour(clip.images, rng))
            zooms = self.config.data.zooms
            choice = int(rng.integers(len(zooms)))
            # A prediction only suits the keyframe and the zoom that it was made for.
            clip, key = zoom(clip, zooms[choice]), index * len(zooms) + choice
        # Made relative in float64: far from the world's origin, float32 would blur the motion.
        arrays = {**vars(clip), "poses": clip.relative_poses()}
        example = {name: np.asarray(value, np.float32) for name, value in arrays.items()}
        if self.config.depth_range is None:  # the planes then start from the scene's near depth
            del example["filled"]
            return {**example, "near": np.float32(near_depth(clip.depth))}
        return {**example, READ_KEY: key, WRITE_KEY: key}


def recolour(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the gamma, brightness and colour balance of uint8 frames, all alike.

    `images` is [..., 3], in any channel order, and the result has the same shape and type.
    """
    gamma, brightness, gains = (
        rng.uniform(0.9, 1.1),
        rng.uniform(0.8, 1.2),
        rng.uniform(0.8, 1.2, 3),
    )
    levels = 255 * (np.arange(256) / 255) ** gamma * brightness
    tables = np.outer(gains, levels).clip(0, 255).astype(np.uint8)
    table, pixels = np.ascontiguousarray(tables.T)[None], images.reshape(1, -1, 3)
    # The pieces are too small for OpenCV to use its thread pool, which a forked loader lacks.
    pieces = [pixels[:, start : start + _PIECE] for start in range(0, pixels.shape[1], _PIECE)]
    return np.hstack([cv2.LUT(piece, table) for piece in pieces]).reshape(images.shape)


def zoom(clip: Clip, factor: float) -> Clip:
    """Enlarge a clip by `factor` and crop its centre to the old size, adjusting the intrinsics.

    Resizing follows TensorFlow 1: output pixel k reads input position k x in / out.
    """
    if factor == 1:
        return clip
    positions, margins = [], []
    for size in clip.depth.shape:
        enlarged = int(np.float32(size) * np.float32(factor))
        margins.append((enlarged - size) // 2)
        positions.append((np.arange(size, dtype="f") + margins[-1]) * np.float32(size / enlarged))
    rows, columns = (along.astype(int) for along in positions)
    depth, filled = (values.take(rows, 0).take(columns, 1) for values in (clip.depth, clip.filled))
    intrinsics = factor * clip.intrinsics - [0, 0, margins[1], margins[0]]
    return Clip(_interpolated(clip.images, *positions), clip.poses, depth, filled, intrinsics)


def _interpolated(images: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Sample images [N, H, W, 3] bilinearly at float32 positions `rows` [H] and `columns` [W].

    The work is done in bands that fit the processor's cache. OpenCV's own interpolation rounds
    positions, and so would give other examples.
    """
    count, height, width, channels = images.shape
    top, left = rows.astype(int), columns.astype(int)
    bottom, right = np.minimum(top + 1, height - 1), np.minimum(left + 1, width - 1)
    down, across = (rows - np.floor(rows))[:, None], (columns - np.floor(columns)).repeat(channels)
    first, second = ((channels * c[:, None] + np.arange(channels)).ravel() for c in (left, right))

    def between(low: np.ndarray, high: np.ndarray, share: np.ndarray) -> np.ndarray:
        high -= low
        high *= share
        high += low
        return high

    result = np.empty((count, height, width * channels), np.float32)
    for image, out in zip(images.reshape(result.shape), result, strict=True):
        for band in (slice(start, start + _BAND) for start in range(0, height, _BAND)):
            low, high = (image[near[band]].astype(np.float32) for near in (top, bottom))
            lines = between(low, high, down[band])
            low, high = (lines.take(near, 1, mode="wrap") for near in (first, second))
            out[band] = between(low, high, across)
    return result.reshape(images.shape)


def near_depth(depths: np.ndarray) -> float:
    """Return a view's near depth: the 5th percentile of the positive `depths`, or 1 if none."""
    known = depths[depths > 0]
    return float(np.percentile(known, 5)) if known.size else 1.0


def fill_holes(depth: np.ndarray) -> np.ndarray:
    """Return `depth` [H, W] with each zero replaced by the nearest measured value, if any."""
    holes = depth <= 0
    if holes.all() or not holes.any():
        return depth
    rows, columns = ndimage.distance_transform_edt(
        holes, return_distances=False, return_indices=True
    )
    return depth.take(rows * depth.shape[1] + columns)


def size_like(size: tuple[int, int], pixels: int) -> tuple[int, int]:
    """Return (H, W) in multiples of 16, with about the aspect ratio of `size` and `pixels` area."""
    factor = (pixels / (size[0] * size[1])) ** 0.5
    height, width = (16 * max(round(side * factor / 16), 2) for side in size)
    return height, width


def resize_image(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resize uint8 [H, W, 3] to `size` (height, width), with antialiasing."""
    return np.asarray(Image.fromarray(image).resize((size[1], size[0]), Image.Resampling.BILINEAR))


def require_frame_count(clip: object, count: int, most: int, mode: str) -> None:
    """Raise `InputError` unless `count` is 2 to `most`. The message names `clip` and `mode`.

    `clip` is a name or path, and `mode` a word such as "keyframe". Both are only printed.
    """
    if not 2 <= count <= most:
        raise InputError(
            f"{clip}: found {count} frames; {mode} mode takes 2 to {most}. Give a few frames that "
            "show the same scene from different places, or for a whole video add --sequence."
        )
