"""A clip's depth and poses: features are tracked for the poses, which the network is then given."""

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
from graphkit.stages.deepv2d.video.tracking.initialisation import solve_from_scratch
from graphkit.stages.deepv2d.video.tracking.parallax import fit_rotation


class TrackedClip(NamedTuple):
    """The result of `track_clip`."""

    #: `depth`, `poses` and `intrinsics`, as `Reconstruction` gives them. The scale is assumed.
    result: Arrays
    #: The frames whose pose could not be found. They have the keyframe's.
    unplaced: list[int]
    #: False if the camera moved too little, in which case the depth is only a guess.
    has_parallax: bool


def track_clip(
    config: DeepV2DConfig,
    model: Model,
    images: np.ndarray,
    intrinsics: np.ndarray,
    uncalibrated: object = None,
) -> TrackedClip:
    """Find a clip's poses from tracked features, and then its first frame's depth.

    `images` are uint8 RGB [N, H, W, 3] at `tracking_size`, and `intrinsics` are fx, fy, cx, cy at
    that size. To have the focal length estimated, pass the clip's name for warnings as
    `uncalibrated`.
    """
    bundle, size = clip_bundle(images, intrinsics.astype(float)), images.shape[1:3]
    if uncalibrated:
        intrinsics = estimate_intrinsics([bundle], intrinsics, uncalibrated)
        bundle = solve_from_scratch(replace(bundle, intrinsics=intrinsics))
    is_placed = bundle.has_enough_inliers()
    placed = np.flatnonzero(is_placed).tolist()
    distances = Distances.of(bundle)
    has_parallax = bool(distances) and any(
        fit_rotation(bundle, frame).has_parallax for frame in placed
    )
    distances = distances or Distances(0.5, 1.0)
    factor = ASSUMED_DEPTH * config.model.unit / distances.median
    poses = np.where(is_placed[:, None, None], bundle.scaled(factor).poses, np.eye(4))
    # Frames are repeated to keep the clip's length, so that one graph serves all clips.
    frames = [0, *np.resize(placed or 0, len(images) - 1)]
    distances = Distances(distances.near * factor, distances.median * factor)
    depth = PosedDepth(config, model, size)(images[frames], poses[frames], intrinsics, distances)
    result = {"depth": resize_bilinear(depth, size), "poses": poses, "intrinsics": intrinsics}
    return TrackedClip(result, np.flatnonzero(~is_placed)[1:].tolist(), has_parallax)
