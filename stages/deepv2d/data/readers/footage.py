"""A user's frames for prediction, read one at a time from image files or from a video file."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphkit import InputError
from graphkit.formats.files import list_files
from graphkit.formats.frames import by_frame
from graphkit.formats.images import IMAGE_SUFFIXES, read_rgb
from graphkit.formats.left_out import warn_of_other_frames
from graphkit.stages.deepv2d.data.clips import resize_image
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.readers.calibration import pinhole_intrinsics
from graphkit.stages.deepv2d.data.readers.given_lens import read_lens_for
from graphkit.stages.deepv2d.data.readers.rgbd import (
    find_intrinsics,
    is_kinect_depth_camera,
    kinect_colour_intrinsics,
)

_TIME_STAMP = re.compile(r"[0-9]+\.[0-9]+")


class Frame(NamedTuple):
    """One decoded frame. Its result files are called after `name`."""

    name: str
    time: float  # seconds; or the frame's number, where nothing tells its time
    image: np.ndarray  # [H, W, 3] uint8 RGB


class Footage(ABC):
    """A source of frames without ground truth. They are upright, as a viewer shows them."""

    source: Path
    files: Sequence[Path]
    #: The frames' (H, W) as stored, once upright.
    size: tuple[int, int]
    #: How many frames to expect, or None if that is unknown.
    count: int | None
    #: Whether the frames' times are seconds.
    is_timed = True
    #: A pixel's width over its height.
    pixel_aspect_ratio = 1.0
    #: Once the frames are read: what was wrong with the file, if some of them are missing.
    damage: str | None = None

    @abstractmethod
    def frames(self, size: tuple[int, int]) -> Iterator[Frame]:
        """Yield the frames in order, resized to `size` (H, W)."""

    @abstractmethod
    def likely_names(self) -> list[str]:
        """Return the frames' names, as far as they are known before reading."""

    def own_intrinsics(self) -> Path | None:
        """Return the intrinsics file that is stored with the frames, or None."""
        return None

    def lens(self, given: Path | None = None) -> Lens | None:
        """Read the lens at the stored size from `given`, or else from `own_intrinsics`.

        Returns None if there is neither file. See `read_lens_for` for the formats.
        """
        file = given or self.own_intrinsics()
        if file and not given and is_kinect_depth_camera(file):
            return Lens(kinect_colour_intrinsics(self.size))
        return read_lens_for(file, self.size) if file else None

    def intrinsics(self) -> np.ndarray | None:
        """Return fx, fy, cx, cy of `lens`, for work that cannot model distortion and refuses it."""
        lens, file = self.lens(None), self.own_intrinsics()
        return pinhole_intrinsics(lens, file) if lens and file else None


class ImageSequence(Footage):
    """Frames in image files. Names such as 1305031102.175304 are read as times in seconds."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.is_timed = all(_TIME_STAMP.fullmatch(file.stem) for file in files)
        self.files = sorted(files, key=lambda file: float(file.stem)) if self.is_timed else files
        self.source, self.count = files[0].parent, len(files)
        self.size = read_rgb(self.files[0], upright=True).shape[:2]

    def frames(self, size: tuple[int, int]) -> Iterator[Frame]:
        for number, file in enumerate(self.files):
            image = read_same_size(file, self.files[0], self.size)
            time = float(file.stem) if self.is_timed else number
            yield Frame(file.stem, time, resize_image(image, size))

    def likely_names(self) -> list[str]:
        return [file.stem for file in by_frame(self.files, key=str.casefold).values()]

    def own_intrinsics(self) -> Path | None:
        """Return the intrinsics file beside the frames or, in a data set, one folder above."""
        folder = self.source.resolve()
        in_data_set = folder.name.lower().startswith(("images", "rgb", "color", "seq-"))
        if in_data_set:
            return find_intrinsics(self.source, folder.parent)
        return find_intrinsics(self.source)


def read_same_size(file: Path, first: Path, size: tuple[int, int]) -> np.ndarray:
    """Read `file` as upright uint8 RGB. Raise `InputError` unless it has `first`'s `size`.

    `size` is (H, W), and the result [H, W, 3]. The file `first` is only named in the error.
    """
    image = read_rgb(file, upright=True)
    if image.shape[:2] != size:
        raise InputError(
            f"{file} is {image.shape[1]}x{image.shape[0]}, but {first.name} is "
            f"{size[1]}x{size[0]}. A clip's frames come from one camera; remove other pictures."
        )
    return image


def list_frame_files(folder: Path) -> list[Path]:
    """Return the frames in `folder`, or in its images/, rgb/ or color/. Raise if under 2."""
    inner = [folder / name for name in ("images", "rgb", "color") if (folder / name).is_dir()]
    source = inner[0] if inner else folder
    pictures = list_files(source, IMAGE_SUFFIXES)
    warn_of_other_frames(source, pictures)
    # Depth images lie among the frames in 7-Scenes, and after predicting into the same folder.
    files = [file for file in pictures if file.stem.lower().rpartition(".")[2] != "depth"]
    files = list(by_frame(files, key=str).values())
    if len(files) < 2:
        raise InputError(f"{folder} holds {len(files)} images. A clip needs at least 2 frames.")
    return files


def numbered_name(number: int) -> str:
    """Return the name of a movie's frame, which counts from 0."""
    return f"{number:06}"


def are_numbered(names: Sequence[str]) -> bool:
    """Return whether `names` are those that a movie's frames get."""
    return all(name == numbered_name(number) for number, name in enumerate(names))
