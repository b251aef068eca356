"""A clip's depth for a network that is given poses: they come from tracked features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphkit import Arrays, Model
from graphkit.stages.deepv2d.evaluation.metrics import resize_bilinear
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.posed_depth import PosedDepth
from graphkit.stages.deepv2d.video.tracking.clip_poses import clip_bundle
from graphkit.stages.deepv2d.video.tracking.distances import ASSUMED_DEPTH, Distances
from graphkit.stages.deepv2d.video.tracking.focal import estimate_intrinsics
from graphkit.stages.deepv2d.video.tracking.initialisation import solve_afresh
from graphkit.stages.deepv2d.video.tracking.parallax import turn_to


class TrackedClip(NamedTuple):
    #: `depth`, `poses` and `intrinsics`, as `Reconstruction` gives them. The scale is assumed.
    result: Arrays
    #: The frames whose pose could not be found. They have the keyframe's.
    unplaced: list[int]
    #: Without it, the depth is a guess.
    has_parallax: bool


def track_clip(
    config: DeepV2DConfig,
    model: Model,
    images: np.ndarray,
    intrinsics: np.ndarray,
    uncalibrated: object = None,
) -> TrackedClip:
    """`images` [N, H, W, 3] uint8 RGB at a working size.

    To have the focal length estimated, say in `uncalibrated` what a warning should call the clip.
    """
    bundle, size = clip_bundle(images, intrinsics.astype(float)), images.shape[1:3]
    if uncalibrated:
        intrinsics = estimate_intrinsics([bundle], intrinsics, uncalibrated)
        bundle = solve_afresh(replace(bundle, intrinsics=intrinsics))
    is_placed = bundle.is_believed()
    placed = np.flatnonzero(is_placed).tolist()
    seen = Distances.of(bundle)
    has_parallax = bool(seen) and any(turn_to(bundle, frame).has_parallax for frame in placed)
    seen = seen or Distances(0.5, 1.0)
    factor = ASSUMED_DEPTH * config.model.unit / seen.median
    poses = np.where(is_placed[:, None, None], bundle.scaled(factor).poses, np.eye(4))
    # Repeats keep the count, so that one graph serves all clips.
    frames = [0, *np.resize(placed or 0, len(images) - 1)]
    seen = Distances(seen.near * factor, seen.median * factor)
    depth = PosedDepth(config, model, size)(images[frames], poses[frames], intrinsics, seen)
    result = {"depth": resize_bilinear(depth, size), "poses": poses, "intrinsics": intrinsics}
    return TrackedClip(result, np.flatnonzero(~is_placed)[1:].tolist(), has_parallax)
