"""From the keyframes' views to a mesh, with only a few views in memory at a time."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from graphkit import progress
from graphkit.stages.deepv2d.video.cloud import Cloud, project, world_points
from graphkit.stages.deepv2d.video.depth.maps import STEEPEST, View
from graphkit.stages.deepv2d.video.depth.warping import SAME_SURFACE
from graphkit.stages.deepv2d.video.meshing.mesh import Mesh
from graphkit.stages.deepv2d.video.meshing.volume import Volume
from graphkit.stages.deepv2d.video.tracking.spool import Spool

#: A view is checked against those that are this many keyframes before and after it.
_GAPS = (1, 2, 3, 4, 6, 8, 11, 15)
#: A pixel needs this many views that agree with it, its own included, for each that hides it.
_VOTES_PER_VETO = 5
_CONFIRMING_VOTES = 2
_WINDOW = np.ones((3, 3), np.uint8)
_STRIDE = 2  # pixels, between those of another view that are checked
_FEWEST_FACES = 60  # of a connected part


def fuse(views: Spool[View], side: float) -> Mesh:
    """Return the surface that `views` show, which are in the order of time.

    `side` is the length of the finest detail, which grows if the surface is large.
    """
    if not len(views):
        return Mesh.empty()
    seeds = Cloud(side / 2, np.linalg.inv(views[0].pose)[:3, 3])
    checked: Spool[View] = Spool()

    @functools.lru_cache(2 * max(_GAPS) + 1)
    def samples(number: int) -> np.ndarray:
        return world_points(views[number], _STRIDE)

    for number in progress(range(len(views)), "Comparing keyframes"):
        around = [number + sign * gap for gap in _GAPS for sign in (-1, 1)]
        view = _checked(views[number], [samples(n) for n in around if 0 <= n < len(views)])
        checked.append(view)
        seeds.add(world_points(view), view.colours[view.reliable])
    points = seeds.points()[0]
    if not len(points):
        return Mesh.empty()
    volume = Volume(points, max(side, seeds.cell))
    for number in progress(range(len(checked)), "Fusing the mesh"):
        volume.add(checked[number])
    return volume.surface().without_islands(_FEWEST_FACES)


def _checked(view: View, others: Sequence[np.ndarray]) -> View:
    """Return `view` with the pixels that are fit for the mesh as its reliable ones.

    Each of `others` is one view's points [P, 3] in the world. A pixel is dropped if it looks
    through what they saw: of two depths in conflict the nearer is kept, because reflections and
    plain surfaces mostly give one that is too far. One that they confirm is added, to close holes.
    """
    height, width = view.depth.shape
    shape = -(-height // _STRIDE), -(-width // _STRIDE)
    votes, vetoes = np.ones(view.depth.shape, int), np.zeros(view.depth.shape, int)
    steps = cv2.morphologyEx(view.depth, cv2.MORPH_GRADIENT, _WINDOW)
    # On a surface that is seen at a grazing angle, the next pixel is already much nearer.
    tolerance = np.maximum(SAME_SURFACE * view.depth, 2 * steps)
    for points in others:
        _, (rows, columns), depth = project(view, points)
        nearest = np.full(shape, np.inf)
        np.minimum.at(nearest, (rows // _STRIDE, columns // _STRIDE), depth)
        seen = nearest.repeat(_STRIDE, 0).repeat(_STRIDE, 1)[:height, :width]
        votes += np.abs(seen - view.depth) < tolerance
        vetoes += seen < view.depth - tolerance
    is_gentle = steps < 2 * STEEPEST / view.intrinsics[0] * view.depth
    is_smooth = cv2.erode(is_gentle.astype(np.uint8), _WINDOW) > 0
    wanted = view.reliable | ((votes >= _CONFIRMING_VOTES) & is_smooth)
    return view._replace(reliable=wanted & (votes >= _VOTES_PER_VETO * vetoes))
