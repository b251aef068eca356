"""Links: keyframes that show the same place, although no feature was tracked between them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from graphkit import progress
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.video.mapping.places import Places
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Observations, adjust
from graphkit.stages.deepv2d.video.tracking.features import Features, TrackingImage, follow
from graphkit.stages.deepv2d.video.tracking.keyframes import KeyframePath, KeyframeView

_CANDIDATES = 3  # places that are tried for each keyframe
_SAME_PLACE = 4  # keyframes to either side of a candidate, which add little to it
_SHARED_TRACKS = 30  # with this many, two keyframes are tied together already
_FEWEST_MATCHES, _FEWEST_INLIERS = 12, 30
#: At least this share of the features that should be in view must be found.
_LEAST_FOUND = 0.15
_NEARBY = 12  # pixels: features this close are taken to have the same depth


class Link(NamedTuple):
    """Features of the keyframe `first` that were found again in the keyframe `second`."""

    first: int  # an index into the keyframes, like `second`
    second: int
    motion: np.ndarray  # [4, 4] from the first camera to the second, in the first's unit
    #: The factor that brings lengths around `second` into the unit of those around `first`.
    scale: float
    ids: np.ndarray  # [P]
    pixels: np.ndarray  # [P, 2] in `second`, undistorted
    found_share: float


def find_links(
    path: KeyframePath,
    views: Sequence[KeyframeView],
    lens: Lens,
    image: Callable[[int], TrackingImage],
) -> Iterator[Link]:
    """Yield links from earlier to later keyframes of `path`, whose points are in `views`.

    `image` returns a frame by its number, and `lens` is what `views` were undistorted by.
    """
    frames = path.frames.tolist()
    places = Places(map(image, progress(frames, "Describing places")))
    has_depth = np.array([view.distances is not None for view in views])
    recent: list[Link] = []
    for second in progress(np.flatnonzero(has_depth).tolist(), "Recognising places"):
        likeness = np.where(has_depth, places.likeness(second), -np.inf)[:second]
        view = views[second]
        for first in range(second - 1, -1, -1):
            is_tied = np.isin(view.ids, views[first].ids).sum() >= _SHARED_TRACKS
            if not is_tied or path.piece[first] != path.piece[second]:
                break
            likeness[first] = -np.inf
        recent = [link for link in recent if link.second >= second - 1]
        for _ in range(_CANDIDATES):
            if not np.isfinite(likeness).any():
                break
            first = int(likeness.argmax())
            likeness[max(first - _SAME_PLACE, 0) : first + _SAME_PLACE + 1] = -np.inf
            # A link for each keyframe is enough within a piece. Every one helps to join two.
            if path.piece[first] == path.piece[second] and len(recent) >= 2:
                continue
            if (guide := _guide(*places.matches(first, second))) is None:
                continue
            images = image(frames[first]), image(frames[second])
            if link := _link(views[first], view, images, guide, lens):
                recent.append(link._replace(first=first, second=second))
                yield recent[-1]


class _Guide(NamedTuple):
    """Matching pixels [M, 2] of two images, and the 3x3 affine map that most of them follow."""

    ours: np.ndarray
    theirs: np.ndarray
    warp: np.ndarray


def _guide(ours: np.ndarray, theirs: np.ndarray) -> _Guide | None:
    """Return the matches that roughly follow one plausible affine map, or None if too few do."""
    if len(ours) < _FEWEST_MATCHES:
        return None
    affine, agree = cv2.estimateAffine2D(ours, theirs, ransacReprojThreshold=20)
    if affine is None or agree.sum() < _FEWEST_MATCHES or np.linalg.det(affine[:, :2]) <= 0:
        return None
    longest, shortest = np.linalg.svd(affine[:, :2], compute_uv=False)
    if not 0.4 < shortest <= longest < 2.5:
        return None
    kept = agree[:, 0] > 0
    return _Guide(ours[kept], theirs[kept], np.vstack([affine, [0, 0, 1]]))


def _link(
    first: KeyframeView,
    second: KeyframeView,
    images: tuple[TrackingImage, TrackingImage],
    guide: _Guide,
    lens: Lens,
) -> Link | None:
    """Find the points of `first` in `second`, and measure the motion. Return None on failure."""
    points = first.points
    features = Features(lens.distort(points.pixels).astype("f"), points.whitening)

    def located(guess: np.ndarray, levels: int) -> Observations:
        there, found = follow(*images, features, guess.astype("f"), levels, guide.warp)
        return Observations(
            np.ones(found.sum(), int), np.flatnonzero(found), lens.undistort(there[found])
        )

    # Each feature starts where its nearest match went, which allows for parallax.
    nearest = KDTree(guide.ours).query(features.pixels)[1]
    offsets = (features.pixels - guide.ours[nearest]) @ guide.warp[:2, :2].T
    pair = replace(points, observations=located(guide.theirs[nearest] + offsets, 2))
    if (
        motion := _resection(pair.with_observations(first.reliable[pair.observations.point]))
    ) is None:
        return None
    # The motion then tells where to look for the rest.
    own = points.rays() / points.inverse_depth[:, None] @ motion[:3, :3].T + motion[:3, 3]
    expected = own[:, :2] / own[:, 2:].clip(1e-9) * lens.intrinsics[:2] + lens.intrinsics[2:]
    expected = lens.distort(expected.clip(-1e4, 1e4))
    pair = replace(pair, poses=np.array([np.eye(4), motion]), observations=located(expected, 1))
    pair = pair.with_observations(first.reliable[pair.observations.point])
    pair = adjust(pair, np.array([1]), depths=False, tolerance=2)
    found = pair.with_observations(pair.errors() < 3).observations
    share = len(found.point) / max((first.reliable & images[1].shows(expected)).sum(), 1)
    if len(found.point) < _FEWEST_INLIERS or share < _LEAST_FOUND:
        return None
    distance, twin = KDTree(second.points.pixels[second.reliable]).query(found.pixels)
    ratios = own[found.point, 2] * second.points.inverse_depth[second.reliable][twin]
    if len(ratios := ratios[distance < _NEARBY]) < _FEWEST_MATCHES:
        return None
    ids = first.ids[found.point]
    return Link(0, 0, pair.poses[1], float(np.median(ratios)), ids, found.pixels, share)


def _resection(pair: Bundle) -> np.ndarray | None:
    """Return the motion [4, 4] to the camera that made the observations of `pair`, or None."""
    seen = pair.observations
    if len(seen.point) < _FEWEST_MATCHES:
        return None
    own = (pair.rays() / pair.inverse_depth[:, None])[seen.point]
    matrix = Lens(pair.intrinsics).matrix
    is_found, turn, step, agree = cv2.solvePnPRansac(
        own, seen.pixels.astype(float), matrix, None, reprojectionError=5, flags=cv2.SOLVEPNP_SQPNP
    )
    if not is_found or len(agree) < _FEWEST_MATCHES:
        return None
    return rigid(cv2.Rodrigues(turn)[0], step[:, 0])
