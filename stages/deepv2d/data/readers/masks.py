"""The pictures of `--mask`, whose black pixels are left out, as in COLMAP."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from graphkit import InputError, warn
from graphkit.errors import name_some
from graphkit.formats.decoding import decode
from graphkit.formats.files import list_files
from graphkit.formats.frames import by_frame
from graphkit.formats.masks import MASK_SUFFIXES
from graphkit.stages.deepv2d.data.readers.camera_files import frame_name
from graphkit.stages.deepv2d.data.readers.footage import Footage, ImageSequence, are_numbered
from graphkit.stages.deepv2d.data.readers.shapes import same_shape, size_text

_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp")
#: A picture with no more levels than this holds labels, in which only 0 is black.
_FEW_LEVELS = 32
_DARKEST_WHITE = 64  # a lossy picture with nothing as bright holds only noise
_MOST_GREY = 0.1  # the share of mid-grey pixels that soft edges may give a black and white picture
_SHAPE_TOLERANCE = 0.02


class Masks:
    """One mask for all frames of `footage`, or a folder with one for each."""

    def __init__(self, path: Path, footage: Footage) -> None:
        self.path, self._footage, self._is_folder = path, footage, path.is_dir()
        self.files = list_files(path, MASK_SUFFIXES) if self._is_folder else [path]
        if not self.files:
            raise InputError(f"{path} holds no masks. Give one picture, or a folder of PNG files.")
        first = self._read(self.files[0])
        if self._is_folder:
            if isinstance(footage, ImageSequence):
                self._paired([file.stem for file in footage.files])
        elif first.all():
            raise InputError(
                f"{path} is black all over, so nothing would be left. Make what is to be used "
                "white, and only what is to be left out black."
            )
        elif not first.any():
            warn(f"The mask {path} has no black pixel, so it leaves nothing out.")

    def left_out(self, names: Sequence[str], size: tuple[int, int]) -> Callable[[int], np.ndarray]:
        """Return a function from a frame's number to its mask, or raise if a frame has none.

        `names` are those of all frames. A mask is bool [H, W] at `size`, and read-only. It is true
        for each pixel that any black pixel of the picture overlaps.
        """
        files = self._paired(names) if self._is_folder else self.files * len(names)

        @functools.lru_cache(1)
        def resized(file: Path) -> np.ndarray:
            black: np.ndarray = self._read(file).astype(np.float32)
            # OpenCV averages over areas only if both sides shrink, so each is resized by itself.
            for shape in ((size[1], len(black)), size[::-1]):
                black = cv2.resize(black, shape, interpolation=cv2.INTER_AREA)
            mask = black > 1e-4
            mask.flags.writeable = False
            return mask

        return lambda frame: resized(files[frame])

    def _paired(self, names: Sequence[str]) -> list[Path]:
        """Return each frame's file: the one named after it, or else all in natural order."""
        named = by_frame(self.files, lambda file: frame_name(file.stem), key=str.casefold)
        missing = [name for name in names if name.casefold() not in named]
        if not missing:
            return [named[name.casefold()] for name in names]
        # FFmpeg numbers a movie's frames from 1, so their names match only by accident.
        is_movie = are_numbered(names) and not isinstance(self._footage, ImageSequence)
        if len(self.files) == len(names) and (is_movie or len(missing) == len(names)):
            return self.files
        raise InputError(
            f"{self.path} has {len(self.files)} masks for {len(names)} frames, and none named "
            f"after {name_some(missing, 3)}. Give each frame a mask, such as {missing[0]}.png, or "
            "give one picture for all."
        )

    def _read(self, file: Path) -> np.ndarray:
        """Return where the picture is black [H, W], at its own size, which must fit the frames."""
        black = read_black(file)
        height, width = self._footage.size
        # A mask may be drawn on a player's picture, which has square pixels.
        shapes = (height, width), (height, width * self._footage.pixel_aspect_ratio)
        if not any(same_shape(black.shape, shape, _SHAPE_TOLERANCE) for shape in shapes):
            raise InputError(
                f"The mask {file} is {size_text(black.shape)}, which is not the shape of the "
                f"{size_text(self._footage.size)} frames. Draw it on a whole, upright frame."
            )
        return black


def read_black(file: Path) -> np.ndarray:
    """Return which pixels [H, W] of an upright picture are black.

    Transparent pixels count as black, as around a cut-out, unless all that shows is black paint.
    """
    picture = decode(file, upright=True)
    picture.require_finite()
    black = _is_black(picture.bands.max(axis=2), file.suffix.lower() in _LOSSY_SUFFIXES)
    if picture.alpha is None:
        return black
    is_clear = picture.alpha[..., 0] < picture.alpha.max() / 2
    return ~is_clear if black[~is_clear].all() else black | is_clear


def _is_black(levels: np.ndarray, is_lossy: bool) -> np.ndarray:
    """Return which of the brightnesses [H, W], on any scale, stand for black."""
    white = float(levels.max())
    if is_lossy:
        white = max(white, _DARKEST_WHITE)
    elif white < _FEW_LEVELS or (not levels.all() and len(np.unique(levels)) <= _FEW_LEVELS):
        return levels <= 0
    is_grey = (levels > white / 4) & (levels < white * 3 / 4)
    # Halfway is safest from JPEG's ringing. In a photo that is painted over, it would take shadows.
    return levels < (white / 2 if is_grey.mean() < _MOST_GREY else white / 32)
