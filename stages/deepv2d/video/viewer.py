"""An interactive HTML view of a point cloud and a camera path. It needs no network or WebGL."""

import base64
from pathlib import Path

import numpy as np

from graphkit.data import spread
from graphkit.pages import render_page

_MAX_POINTS, _MAX_CAMERAS = 200_000, 2000


def viewer_page(
    title: str, notes: list[str], points: np.ndarray, colours: np.ndarray, cameras: np.ndarray
) -> bytes:
    """Return the HTML page that shows `points` [P, 3] in uint8 `colours` [P, 3], under `notes`.

    `cameras` [F, 4, 4] are camera to world. The view starts from behind the middle one.
    """
    shown = spread(len(points), _MAX_POINTS)
    to_view = np.linalg.inv(cameras[len(cameras) // 2])
    points = points[shown] @ to_view[:3, :3].T + to_view[:3, 3]
    cameras = to_view @ cameras[spread(len(cameras), _MAX_CAMERAS)]
    around = points if len(points) else cameras[:, :3, 3]
    centre = 0.7 * np.median(around, 0)
    radius = np.percentile(np.linalg.norm(around - centre, axis=1), 90) or 1.0
    pyramid = np.array([[0, 0, 0], [-2, -1.5, 4], [2, -1.5, 4], [2, 1.5, 4], [-2, 1.5, 4]])
    corners = 0.012 * radius * pyramid @ cameras[:, :3, :3].swapaxes(1, 2) + cameras[:, None, :3, 3]
    data = {
        "points": ((points - centre) / radius).astype("<f4"),
        "colours": np.pad(colours[shown], [(0, 0), (0, 1)], constant_values=255),
        "cameras": ((corners - centre) / radius).astype("<f4"),
    }
    arrays = {name: base64.b64encode(array.tobytes()).decode() for name, array in data.items()}
    return render_page(Path(__file__).with_suffix(".html"), title, notes=notes, arrays=arrays)
