"""The keyframes' path through a whole video: odometry, links, pose graph and bundle adjustment."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphkit import progress
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.video.mapping.adjustment import LensBundle, Unknowns
from graphkit.stages.deepv2d.video.mapping.groups import adjust_group, group_bundle
from graphkit.stages.deepv2d.video.mapping.links import Link, find_links
from graphkit.stages.deepv2d.video.mapping.pose_graph import Placement, close_loops
from graphkit.stages.deepv2d.video.mapping.soundness import (
    FINAL_SHARES,
    ROUGH_SHARES,
    pieces,
    sound_steps,
    unambiguous_steps,
)
from graphkit.stages.deepv2d.video.tracking.features import TrackingImage
from graphkit.stages.deepv2d.video.tracking.keyframes import (
    KeyframePath,
    KeyframeView,
    Step,
    ends_of,
    keyframe_view,
    keyframe_views,
)
from graphkit.stages.deepv2d.video.tracking.odometry import solve_segments
from graphkit.stages.deepv2d.video.tracking.tracks import LensTracks

_FEWEST_KEYFRAMES = 3


class Map(NamedTuple):
    """A video's solved keyframes. In `path`, the pieces are the video's shots."""

    tracks: LensTracks  # with the lens as it was finally estimated
    path: KeyframePath
    views: Sequence[KeyframeView]
    sound: np.ndarray  # [K - 1]: whether each step can be trusted


def build_map(
    tracks: LensTracks, image: Callable[[int], TrackingImage], unknowns: Unknowns, depth: float
) -> Map:
    """Solve the keyframes of a video that has at least one, and the `unknowns` of its lens.

    `image` returns a frame by its number. Lengths are chosen so that the first view after each cut
    has the median `depth`.
    """
    odometry = _odometry(tracks)
    views = keyframe_views(tracks, odometry)
    sound = sound_steps(odometry, views, ROUGH_SHARES)
    odometry = replace(odometry, piece=pieces(odometry, views, sound))
    links = list(find_links(odometry, views, tracks.lens, image))
    depths = _median_depths(views)
    placement, links = close_loops(odometry.poses, odometry.piece, depths, links)
    tracks, poses = _adjusted(tracks, odometry, views, placement, links, unknowns)
    path = _laid_out(tracks, replace(odometry, poses=poses, piece=placement.group), odometry, depth)
    views = keyframe_views(tracks, path)
    sound = sound_steps(path, views, FINAL_SHARES) & unambiguous_steps(tracks, path)
    same_world = path.piece[1:] == path.piece[:-1]
    is_held = ends_of(sound)
    links = [link for link in links if is_held[link.first] and is_held[link.second]]
    shots = _linked(pieces(path, views, sound & same_world), links)
    return Map(tracks, replace(path, piece=shots), views, sound)


def _odometry(tracks: LensTracks) -> KeyframePath:
    """Chain the odometry of all shots. Each segment has its own scale, and a cut is no motion."""
    frames: list[int] = []
    poses, steps = [np.eye(4)], []
    for shot in tracks.raw.shots:
        if frames:
            poses.append(poses[-1])
            steps.append(Step.CUT)
        frames += shot
        for segment in solve_segments(tracks, shot):
            poses += list(segment.poses[1:] @ poses[-1])
            steps += [Step.MOVE if segment.moves else Step.TURN] * (len(segment.frames) - 1)
    return KeyframePath(
        np.array(frames), np.array(poses), np.array(steps), np.zeros(len(frames), int)
    )


def _median_depths(views: Sequence[KeyframeView]) -> np.ndarray:
    """Return each view's median depth [K], interpolated for those that have none."""
    known = {place: view.distances.median for place, view in enumerate(views) if view.distances}
    return np.interp(range(len(views)), list(known) or [0], list(known.values()) or [1])


def _adjusted(
    tracks: LensTracks,
    path: KeyframePath,
    views: Sequence[KeyframeView],
    placement: Placement,
    links: Sequence[Link],
    unknowns: Unknowns,
) -> tuple[LensTracks, np.ndarray]:
    """Adjust each group of `placement`. Return tracks with the new lens, and poses [K, 4, 4]."""
    poses, lens = np.linalg.inv(placement.cameras), tracks.lens
    moves = path.moves
    groups = [
        np.flatnonzero(moves & (placement.group == each)) for each in np.unique(placement.group)
    ]
    groups = [places for places in groups if len(places) >= _FEWEST_KEYFRAMES]
    for places in progress(sorted(groups, key=len, reverse=True), "Adjusting"):
        bundle = group_bundle(tracks, path.frames, poses, views, places, placement.scales, links)
        # The largest group decides the lens.
        start = LensBundle.of(bundle, tracks.lens)._replace(lens=lens)
        bundle, lens = adjust_group(start, unknowns)
        poses[places], unknowns = bundle.poses, Unknowns()
    # Keyframes that only turn keep their rotation from the nearest one that moves.
    for place in np.flatnonzero(~moves):
        anchors = np.flatnonzero(moves & (path.piece == path.piece[place]))
        if len(anchors):
            anchor = anchors[np.abs(anchors - place).argmin()]
            poses[place] = path.poses[place] @ np.linalg.inv(path.poses[anchor]) @ poses[anchor]
    return LensTracks(tracks.raw, lens), poses


def _laid_out(
    tracks: LensTracks, path: KeyframePath, odometry: KeyframePath, depth: float
) -> KeyframePath:
    """Give each piece of `path`, which is a world of its own, a plausible place and scale.

    It starts where the keyframe before it stands, turned as in `odometry`. Its first view gets the
    median `depth` after a cut, and otherwise that of the view before.
    """
    poses = path.poses.copy()
    # No view may reach into another piece.
    inner = np.where(path.piece[1:] == path.piece[:-1], path.steps, Step.CUT)
    path = replace(path, poses=poses, steps=inner)

    def median_depth(places: np.ndarray) -> float | None:
        moving = places[path.moves[places]]
        found = (keyframe_view(tracks, path, place).distances for place in moving)
        return next((distances.median for distances in found if distances), None)

    for first in np.sort(np.unique(path.piece, return_index=True)[1]):
        places, start, wanted = np.flatnonzero(path.piece == path.piece[first]), np.eye(4), depth
        if first:
            step = odometry.poses[first] @ np.linalg.inv(odometry.poses[first - 1])
            start = rigid(step[:3, :3], np.zeros(3)) @ poses[first - 1]
            if odometry.steps[first - 1] != Step.CUT:
                wanted = median_depth(np.arange(first)[::-1]) or depth
        own = poses[places] @ np.linalg.inv(poses[first])
        factor = wanted / (median_depth(places) or wanted)
        poses[places] = rigid(own[:, :3, :3], factor * own[:, :3, 3]) @ start
    return replace(path, steps=odometry.steps)


def _linked(piece: np.ndarray, links: Sequence[Link]) -> np.ndarray:
    """Return `piece` [K] with the pieces that `links` connect numbered alike."""
    for link in links:
        piece = np.where(piece == piece[link.second], piece[link.first], piece)
    return piece
