"""An interactive HTML view of a cloud, a mesh and a camera path. It needs no network or WebGL."""

import base64
from pathlib import Path

import numpy as np

from graphkit.data import spread
from graphkit.pages import render_page
from graphkit.stages.deepv2d.video.meshing.mesh import Mesh

_MAX_POINTS, _MAX_CAMERAS = 200_000, 2000
_MAX_VERTICES = 2**16  # so that an index fits 16 bits


def viewer_page(
    title: str,
    notes: list[str],
    cloud: tuple[np.ndarray, np.ndarray],
    cameras: np.ndarray,
    reach: np.ndarray,
    mesh: Mesh | None = None,
) -> bytes:
    """Return the HTML page that shows `cloud` and `mesh`, with the warnings `notes`.

    `cloud` is the points [P, 3] and their uint8 colours [P, 3]. `cameras` [F, 4, 4] are camera to
    world, and the page opens with the view of the first. `reach` [2] holds the tangents of half its
    field of view, across and down.
    """
    # The page's world is the first camera's, and its unit the depth of what that camera sees.
    to_first = np.linalg.inv(cameras[0])
    shown = spread(len(cloud[0]), _MAX_POINTS)
    points = _moved(cloud[0][shown], to_first)
    in_view = (np.abs(points[:, :2]) < reach * points[:, 2:]).all(1)
    depths = points[in_view, 2] if in_view.any() else np.linalg.norm(points, axis=1)
    unit = np.median(depths) if len(depths) else 1.0
    data = {
        "points": (points / unit).astype("<f4"),
        "colours": _opaque(cloud[1][shown]),
        "cameras": (_pyramids(to_first @ cameras, reach, unit) / unit).astype("<f4"),
        "reach": reach.astype("<f4"),
    }
    if mesh:
        mesh = mesh.simplified(_MAX_VERTICES)
        data["vertices"] = (_moved(mesh.vertices, to_first) / unit).astype("<f4")
        data["tints"] = _opaque(mesh.colours)
        data["faces"] = mesh.faces.astype("<u2")
    arrays = {name: base64.b64encode(array.tobytes()).decode() for name, array in data.items()}
    return render_page(Path(__file__).with_suffix(".html"), title, notes=notes, arrays=arrays)


def _pyramids(cameras: np.ndarray, reach: np.ndarray, unit: float) -> np.ndarray:
    """Return the centre and four corners [N, 5, 3] of evenly chosen `cameras`, for drawing them."""
    cameras = cameras[spread(len(cameras), _MAX_CAMERAS)]
    corners = np.array([[0, 0, 0], [-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]]) * [*reach, 1]
    return 0.03 * unit * corners @ cameras[:, :3, :3].swapaxes(1, 2) + cameras[:, None, :3, 3]


def _moved(points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    return points @ motion[:3, :3].T + motion[:3, 3]


def _opaque(colours: np.ndarray) -> np.ndarray:
    """Return uint8 RGB `colours` [N, 3] as RGBA [N, 4]."""
    return np.pad(colours, [(0, 0), (0, 1)], constant_values=255)
