"""LiDAR scans as bare rows of floats. Nothing in such a file says how long a row is."""

from pathlib import Path

import numpy as np

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes
from graphkit.notices import warn

_WIDTHS = (3, 4, 5, 6, 7, 8)
#: A block of 840 values holds whole rows of every width. Up to 8 blocks are sampled.
_BLOCK, _BLOCKS = 840, 8
_FURTHEST = 1e6  # beyond any coordinate, in any unit


def read_scan(path: Path, reflectance: bool = True) -> np.ndarray:
    """Read a LiDAR scan as float32 [N, 4]: x forward, y left, z up in metres, and reflectance.

    The file may have rows of 3 to 8 float32 or float64. Points that are not finite are dropped.
    Reflectance is scaled to run from 0 to 1; with `reflectance=False`, it keeps the file's range.
    """
    rows = _rows(path, read_bytes(path))
    if rows.shape[1] != 4 or rows.dtype != np.float32:
        warn(
            f"The scans in {path.parent} are read as rows of {rows.shape[1]} {rows.dtype.name}, "
            "not KITTI's 4 float32. They must start with x forward, y left and z up."
        )
        # The Point Cloud Library pads x, y and z with a constant.
        is_padded = rows.shape[1] == 8 and not np.ptp(rows[:, 3])
        fourth = 0 * rows[:, 0] if rows.shape[1] == 3 else rows[:, 4 if is_padded else 3]
        if reflectance and rows.shape[1] == 3:
            warn(f"The scans in {path.parent} have no reflectance, so the model is given zeros.")
        rows = np.column_stack([rows[:, :3], fourth]).astype(np.float32)
    points = _finite_points(path, rows, 4 if reflectance else 3)
    if not reflectance:
        return points
    low, high = points[:, 3].min(initial=0), points[:, 3].max(initial=0)
    if low >= 0 and high < 2:
        return points
    if low < 0 or high > 255:
        raise InputError(
            f"The fourth column of {path} runs from {low:g} to {high:g}, so its scale is unknown. "
            "Store reflectance there, from 0 to 1 or from 0 to 255."
        )
    warn(f"The scans in {path.parent} have intensities up to 255, which are scaled to 0 to 1.")
    return points / np.array([1, 1, 1, 255], "f")


def _finite_points(path: Path, rows: np.ndarray, columns: int) -> np.ndarray:
    """Return the `rows` [N, 4] whose first `columns` values are finite, and warn of any others.

    Many scanners write NaN for a ray without a return. Raise InputError if no point is left.
    """
    if np.isfinite(rows).all():
        return rows
    is_finite = np.isfinite(rows[:, :columns]).all(axis=1)
    if not is_finite.any():
        raise InputError(f"Every point of {path} holds NaN or infinity. Restore or remove it.")
    if not is_finite.all():
        warn(f"Scans in {path.parent} have points with NaN or infinity, which are left out.")
    return np.nan_to_num(rows[is_finite], posinf=0, neginf=0)


def _rows(path: Path, content: bytes) -> np.ndarray:
    """Parse a scan's bytes as [N, width], guessing the width and whether it is float32 or float64.

    Raise an InputError that names `path` if the last row is cut short or the values are
    implausible.
    """
    for dtype in map(np.dtype, ("<f4", "<f8")):
        values = np.frombuffer(content, dtype, len(content) // dtype.itemsize)
        width = _width(values)
        rows = values[: len(values) // width * width].reshape(-1, width)
        with np.errstate(invalid="ignore"):
            size = np.abs(rows[:: len(rows) // 500 + 1, :3])
            absurd = ((size > _FURTHEST) & (size < np.inf)) | ((size > 0) & (size < 1e-18))
        if absurd.sum() > 0.05 * absurd.size:
            continue
        if rows.nbytes < len(content):
            raise InputError(
                f"{path} has {len(content)} bytes, "
                f"which is not a multiple of {width * dtype.itemsize}. "
                f"It seems to be rows of {width} {dtype.name} that are cut short. Copy it again."
            )
        return rows
    raise InputError(
        f"{path} has {len(content)} bytes, which do not look like a scan of raw floats. "
        "Save rows of four float32: x, y, z and reflectance."
    )


def _width(values: np.ndarray) -> int:
    """Guess the row length, from 3 to 8, of a scan's flat `values`; return 4 if none stands out.

    At a wrong width each column is a mix of the true ones, so all columns look alike. The guess is
    the shortest width at which the columns' statistics differ about as much as at any other.
    """
    blocks = len(values) // _BLOCK
    some = (
        values[: blocks * _BLOCK].reshape(-1, _BLOCK)[:: blocks // _BLOCKS + 1].ravel()
        if blocks
        else values
    )
    if len(some) < 20 * max(_WIDTHS):
        return 4
    with np.errstate(invalid="ignore"):
        some = np.nan_to_num(some).clip(-_FURTHEST, _FURTHEST).astype(np.float32)
    features = np.array(
        [some < 0, np.abs(some) <= 1, some == np.rint(some), np.log(np.abs(some) + 0.01) / 4]
    )
    contrast = {
        width: features[:, : len(some) // width * width].reshape(4, -1, width).mean(1).var(1).sum()
        for width in _WIDTHS
    }
    most = max(contrast.values())
    if contrast[4] > 0.8 * most or most < 0.005 + 20 / len(some):
        return 4
    return next(width for width in _WIDTHS if contrast[width] > 0.8 * most)
