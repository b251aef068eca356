"""Adjusting a group of keyframes that share one world."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphkit.stages.deepv2d.data.lens import Lens
from graphkit.stages.deepv2d.video.mapping.adjustment import LensBundle, Unknowns, adjust_globally
from graphkit.stages.deepv2d.video.mapping.links import Link
from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Observations, adjust
from graphkit.stages.deepv2d.video.tracking.focal import sample_windows
from graphkit.stages.deepv2d.video.tracking.keyframes import KeyframeView
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks

#: A group is thinned to about this many observations, but no keyframe to fewer than the second.
_OBSERVATIONS, _FEWEST_PER_KEYFRAME = 12_000, 120
_ROUGH_TOLERANCE = 4.0  # pixels: what the pose graph may leave of a link's misfit
#: A change of the lens must lower the cost by this share. Noise alone lowers it a little too.
#: The focal length trades against the turns, so a change of it must bring the second share.
_SIGNIFICANT, _SIGNIFICANT_ZOOM = 0.005, 0.015
#: Nor may it bend rays more than a wide lens does, which is a sign that it explains something else.
_MOST_DISTORTION = 0.6


def group_bundle(
    tracks: LensTracks,
    frames: np.ndarray,
    poses: np.ndarray,
    views: Sequence[KeyframeView],
    places: np.ndarray,
    scales: np.ndarray,
    links: Sequence[Link],
) -> Bundle:
    """Return a bundle of the keyframes with the rising indices `places`, for `adjust_group`.

    The other arguments are for all K keyframes: their `frames` [K], world-to-camera `poses`
    [K, 4, 4] and `views`, the `scales` [K] by which lengths have changed since those were
    triangulated, and the `links` between them.
    """
    links = [link for link in links if link.first in places and link.second in places]
    wanted = _chosen_features(tracks, views, places, links)
    bundle, ids = tracks.window_bundle(frames[places].tolist(), wanted=wanted)
    inverse_depth = np.zeros(len(ids))
    for number, place in enumerate(places):
        view, hosted = views[place], np.flatnonzero(bundle.host == number)
        own = view.points.inverse_depth[np.searchsorted(view.ids, ids[hosted])]
        inverse_depth[hosted] = own / scales[place]
    parts = [bundle.observations]
    for link in links:
        is_new = wanted[link.ids] & ~np.isin(link.ids, views[link.second].ids)
        frame = np.full(is_new.sum(), np.searchsorted(places, link.second))
        parts.append(
            Observations(frame, np.searchsorted(ids, link.ids[is_new]), link.pixels[is_new])
        )
    seen = Observations(*map(np.concatenate, zip(*parts, strict=True)))
    bundle = replace(bundle, poses=poses[places], inverse_depth=inverse_depth, observations=seen)
    return adjust(bundle, np.zeros(0, int), tolerance=_ROUGH_TOLERANCE, rounds=2)


def _chosen_features(
    tracks: LensTracks, views: Sequence[KeyframeView], places: np.ndarray, links: Sequence[Link]
) -> np.ndarray:
    """Return whether to adjust each feature, by id: the most often seen in each part of a view."""
    counts = np.zeros(tracks.raw.id_count, np.int16)
    for place in places:
        counts[views[place].ids] += 1
    for link in links:
        counts[link.ids] += 3
    wanted, each = (
        np.zeros(len(counts), bool),
        max(_OBSERVATIONS / len(places), _FEWEST_PER_KEYFRAME),
    )
    for view in map(views.__getitem__, places):
        pixels, strength = view.points.pixels, np.linalg.norm(view.points.whitening, axis=(1, 2))
        side = np.sqrt(np.ptp(pixels, axis=0).prod() / each) + 1
        worth = (counts[view.ids] - 1) * strength * (0.3 + view.reliable) + 1000 * wanted[view.ids]
        order = np.argsort(-worth)
        order = order[worth[order] > 0]
        best = np.unique(pixels[order] // side @ [1, 1e4], return_index=True)[1]
        wanted[view.ids[order[best]]] = True
    return wanted


def adjust_group(start: LensBundle, unknowns: Unknowns) -> LensBundle:
    """Adjust a group's bundle. Of the lens's `unknowns`, change those that clearly fit better."""
    rough = adjust_globally(start, Unknowns(), _ROUGH_TOLERANCE, rounds=6)
    best = adjust_globally(rough, Unknowns())
    if any(unknowns):
        freed = adjust_globally(best, unknowns, rounds=40)
        gain = 1 - freed.pinhole().cost() / max(best.pinhole().cost(), 1e-9)
        is_plausible = np.abs(freed.lens.distortion).max(initial=0) < _MOST_DISTORTION
        least = _SIGNIFICANT_ZOOM if unknowns.intrinsics else _SIGNIFICANT
        if gain > least and (is_plausible or not unknowns.distortion):
            return freed
    return best


def lens_from_windows(tracks: LensTracks, unknowns: Unknowns) -> Lens:
    """Return the lens of `tracks` with its `unknowns` estimated from a few windows of keyframes.

    This is for a video whose poses are given. They are not used, so that wrong ones cannot bend the
    lens to fit them.
    """
    if not any(unknowns) or not (windows := sample_windows(tracks)):
        return tracks.lens
    parts, frames, points = [], 0, 0
    for window in windows:
        frame, point, pixels = window.observations
        hosted = window.host + frames, window.pixels, window.whitening, window.inverse_depth
        parts.append((window.poses, *hosted, frame + frames, point + points, pixels))
        frames, points = frames + len(window.poses), points + len(window.host)
    poses, host, pixels, whitening, inverse, *seen = map(np.concatenate, zip(*parts, strict=True))
    bundle = Bundle(
        tracks.lens.intrinsics, poses, host, pixels, whitening, inverse, Observations(*seen)
    )
    return adjust_group(LensBundle.of(bundle, tracks.lens), unknowns).lens
