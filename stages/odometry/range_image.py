"""LiDAR scans as range images, with ahead in the middle and the vehicle's left on the left."""

import numpy as np

__all__ = ["range_image"]

#: The elevations of the bottom and top rows. Fixed, so that a row means the same in every frame.
LOWEST, HIGHEST = np.radians(-25.0), np.radians(3.0)


def range_image(points: np.ndarray, size: tuple[int, int], fill_rows: bool = False) -> np.ndarray:
    """Project a scan to a range image [H, W, 2] float32, where `size` is (H, W).

    `points` [N, 4] are x forward, y left and z up in metres, and reflectance. A cell has its
    points' mean range in metres, and their mean reflectance minus 0.5. An empty cell is (0, -0.5),
    unless `fill_rows` interpolates it from its row.
    """
    height, width = size
    x, y, z, reflectance = points.T.astype(np.float64)
    level = np.hypot(x, y)
    distance = np.hypot(level, z)
    rows_up = np.rint((np.arctan2(z, level) - LOWEST) * (height - 1) / (HIGHEST - LOWEST))
    turned = np.minimum(width - 1, np.floor((np.arctan2(y, x) + np.pi) * width / (2 * np.pi)))
    seen = (rows_up >= 0) & (rows_up < height)
    cells = ((height - 1 - rows_up) * width + width - 1 - turned)[seen].astype(np.intp)
    counts = np.bincount(cells, minlength=height * width)
    sums = [np.bincount(cells, values[seen], height * width) for values in (distance, reflectance)]
    image = (np.stack(sums, axis=1) / np.maximum(counts, 1)[:, None]).reshape(height, width, 2)
    if fill_rows:
        _fill_rows(image, counts.reshape(size) > 0, distance.max(initial=0))
    return (image - [0, 0.5]).astype(np.float32)


def cell_directions(size: tuple[int, int]) -> np.ndarray:
    """Return unit vectors [H * W, 3] through the centres of a range image's cells, row by row.

    `size` is the image's (H, W). The vectors have x forward, y left and z up.
    """
    height, width = size
    elevation, azimuth = np.meshgrid(
        np.linspace(HIGHEST, LOWEST, height),
        np.pi - (np.arange(width) + 0.5) * 2 * np.pi / width,
        indexing="ij",
    )
    level = np.cos(elevation)
    parts = [level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)]
    return np.stack(parts, axis=-1).reshape(-1, 3)


def _fill_rows(image: np.ndarray, occupied: np.ndarray, farthest: float) -> None:
    """Fill, in place, the cells of `image` [H, W, 2] that are not `occupied` [H, W].

    They are interpolated along their row. A row with no points gets the range `farthest`.
    """
    columns = np.arange(image.shape[1])
    for row, known in zip(image, occupied, strict=True):
        if not known.any():
            row[:, 0] = farthest
            continue
        for channel in row.T:
            channel[:] = np.interp(columns, columns[known], channel[known])
