"""What the camera files of other tools have in common: named poses, and lenses with a size."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from graphkit import InputError
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.stages.deepv2d.data.lens import Lens

#: Other tools also read pictures that graphkit does not.
_PICTURE_SUFFIXES = (*IMAGE_SUFFIXES, ".exr", ".heic", ".dng")


class StatedLens(NamedTuple):
    """One calibration in a file. `label` names it in messages, such as "camera 2"."""

    label: str
    lens: Lens
    #: The (H, W) of the frames that it is for, or None if the file does not say.
    size: tuple[int, int] | None


class NamedPoses(NamedTuple):
    """N poses, each with the name or path of its picture as the file has it."""

    pictures: Sequence[str]
    cameras: np.ndarray  # [N, 4, 4] camera to world, with x right, y down and z forward


def frame_name(picture: str) -> str:
    """Return a picture's path without its folders and suffix, which may both be absent."""
    path = PurePosixPath(picture.replace("\\", "/"))
    return path.stem if path.suffix.lower() in _PICTURE_SUFFIXES else path.name


def from_corner_origin(lens: Lens) -> Lens:
    """Convert a lens whose first pixel has its centre at (0.5, 0.5), as in COLMAP, to `Lens`'s."""
    return replace(lens, intrinsics=lens.intrinsics - [0, 0, 0.5, 0.5])


def unsupported_model(path: Path, label: str, model: str) -> InputError:
    """Return the error for a camera `model`, such as a fisheye, that `Lens` cannot express."""
    return InputError(
        f"{path}: {label} has the model {model}, and only pinhole cameras with OpenCV's radial and "
        "tangential distortion are supported. Undistort the frames, for example with `colmap "
        "image_undistorter`, and give those frames with their own calibration."
    )
