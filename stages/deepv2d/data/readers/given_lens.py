"""The lens that `--intrinsics` gives, in any format, fitted to the frames and checked."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphkit import InputError, warn
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.data.readers.calibration import read_lens
from graphkit.stages.deepv2d.data.readers.camera_files import StatedLens
from graphkit.stages.deepv2d.data.readers.camera_formats import open_camera_file
from graphkit.stages.deepv2d.data.readers.colmap import ColmapModel
from graphkit.stages.deepv2d.data.readers.phone_capture import PhoneCapture
from graphkit.stages.deepv2d.data.readers.shapes import same_shape, size_text
from graphkit.stages.deepv2d.data.readers.transforms import Transforms

#: By how much of the half diagonal a file's cameras may disagree: in silence, and at all.
_NEGLIGIBLE, _TOLERABLE = 0.01, 0.05
#: No lens of this model shows a corner more than this many times nearer or further than a pinhole.
_STRONGEST = 4.0
_REMEDY = "Give 'fx fy cx cy' for the frames at that size, and upright as a viewer shows them."


def read_lens_for(path: Path, size: tuple[int, int]) -> Lens:
    """Read the lens of upright frames of `size` (H, W), or raise `InputError` if it cannot be.

    `path` is a file of numbers (see `read_lens`), a COLMAP model, a transforms.json or a phone
    capture. A calibration that states another size of the same shape is rescaled.
    """
    match open_camera_file(path):
        case Transforms() as file:
            path, stated = file.path, file.lenses(size)
        case ColmapModel() as model:
            path, stated = model.cameras, model.lenses()
        case PhoneCapture() as capture:
            path, stated = capture.lens_file or path, capture.lenses()
        case _:
            stated = [StatedLens("the camera", read_lens(path), None)]
    lenses = [_at_size(path, one, size) for one in stated]
    lens = _typical(path, lenses, [one.label for one in stated], size)
    _check_centre(path, lens, size)
    check_distortion(path, lens, size)
    return lens


def lens_files(path: Path) -> list[Path]:
    """Return the files that `read_lens_for` reads for `path`, which may be a folder."""
    match open_camera_file(path):
        case ColmapModel() as model:
            return [model.cameras]
        case PhoneCapture() as capture:
            return list({capture.path, capture.lens_file or capture.path})
        case Transforms() as file:
            return [file.path]
    return [path]


def _at_size(path: Path, stated: StatedLens, size: tuple[int, int]) -> Lens:
    if stated.size is None:
        return stated.lens
    if same_shape(stated.size, size):
        return stated.lens.resized(stated.size, size)
    remedy = (
        "It was made without the rotation that a viewer applies. Calibrate on upright frames."
        if same_shape(stated.size[::-1], size)
        else "Give the frames that it was made from: these are cropped or from another camera."
    )
    raise InputError(
        f"{path}: {stated.label} is calibrated for {size_text(stated.size)}, which is not the "
        f"shape of the {size_text(size)} frames. {remedy}"
    )


def _typical(
    path: Path, lenses: Sequence[Lens], labels: Sequence[str], size: tuple[int, int]
) -> Lens:
    """Return the lens with the median focal length, provided that the others are much like it.

    COLMAP calibrates each image by itself unless told otherwise, and a phone refocuses.
    """
    middle = int(np.argsort([lens.intrinsics[0] for lens in lenses])[len(lenses) // 2])
    typical, centre = lenses[middle], (np.array(size[::-1]) - 1) / 2
    # The corners themselves are left out, since few features constrain a calibration there.
    pixels = centre + 0.7 * (_corners(size) - centre)
    rays = (typical.undistort(pixels) - typical.intrinsics[2:]) / typical.intrinsics[:2]
    shown = np.array(
        [one.distort(rays * one.intrinsics[:2] + one.intrinsics[2:]) for one in lenses]
    )
    gaps = np.linalg.norm(shown - shown[middle], axis=2).max(axis=1)
    worst, share = int(gaps.argmax()), gaps.max() / np.linalg.norm(pixels[0] - centre)
    finding = (
        f"{path} holds {len(lenses)} calibrations, and {labels[worst]} (focal length "
        f"{lenses[worst].intrinsics[0]:.0f}) is up to {gaps.max():.0f} pixels from "
        f"{labels[middle]} ({typical.intrinsics[0]:.0f})."
    )
    if share > _TOLERABLE:
        raise InputError(
            f"{finding} A video has one lens. Calibrate all frames together (in COLMAP, with "
            "--ImageReader.single_camera 1), or give 'fx fy cx cy' as --intrinsics."
        )
    if share > _NEGLIGIBLE:
        warn(f"{finding} The latter is used for all frames.")
    return typical


def _check_centre(path: Path, lens: Lens, size: tuple[int, int]) -> None:
    """Raise if the principal point is outside the frames, and warn if it is far off centre."""
    point, sides = lens.intrinsics[2:], np.array(size[::-1])
    centre, frames = f"the centre {point[0]:g}, {point[1]:g}", f"the {size_text(size)} frames"
    if not ((point > 0) & (point < sides)).all():
        raise InputError(f"{path}: {centre} is outside {frames}. {_REMEDY}")
    if np.abs(point / sides - 0.5).max() > 0.12:
        warn(f"{path}: {centre} is far from the middle of {frames}, as only a crop's is. {_REMEDY}")


def check_distortion(path: Path, lens: Lens, size: tuple[int, int]) -> None:
    """Raise `InputError` unless `lens` gives one ray to each pixel of frames of `size` (H, W).

    On the way from the principal point to each corner, a ray's image must keep moving outwards.
    """
    if not lens.distorts:
        return
    centre, steps = lens.intrinsics[2:], np.linspace(0, _STRONGEST, 801)
    for outwards in _corners(size) - centre:
        shown = lens.distort(centre + np.outer(steps, outwards)) - centre
        way = shown @ outwards / (outwards @ outwards)  # 1 at the corner
        arrival = int(np.argmax(way >= 1))  # 0 if it never gets there
        if steps[arrival] < 1 / _STRONGEST or (np.diff(way[: arrival + 1]) <= 0).any():
            values = " ".join(f"{value:g}" for value in lens.distortion)
            raise InputError(
                f"{path}: the distortion '{values}' folds the {size_text(size)} frames over "
                "before their corners, or is stronger than any lens's. The order is OpenCV's, "
                "'k1 k2 p1 p2 k3', and a fisheye's coefficients do not apply. Check them, or "
                "leave them out to have the distortion estimated."
            )


def _corners(size: tuple[int, int]) -> np.ndarray:
    """Return the (x, y) [4, 2] of the corner pixels of frames of `size` (H, W)."""
    return np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (np.array(size[::-1], float) - 1)
