"""The poses of a few frames, from the first one's features."""

import numpy as np

from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Observations
from graphkit.stages.deepv2d.video.tracking.features import TrackingImage, search
from graphkit.stages.deepv2d.video.tracking.initialisation import solve_from_scratch


def clip_bundle(images: np.ndarray, intrinsics: np.ndarray) -> Bundle:
    """Match the first of `images` (uint8 RGB [N, H, W, 3]) to the rest, and return a solved bundle.

    Frame 0 hosts all points. A frame without observations stays at the first frame's pose.
    `intrinsics` are fx, fy, cx, cy, in pixels of `images`.
    """
    first, *others = map(TrackingImage, images)
    features = first.features()
    results = [search(first, other, features) for other in others]
    there, found = map(np.array, zip(*results, strict=True))
    used = found.any(0)
    frame, point = np.nonzero(found[:, used])
    bundle = Bundle(
        intrinsics,
        np.tile(np.eye(4), (len(images), 1, 1)),
        np.zeros(used.sum(), int),
        features.pixels[used],
        features.whitening[used],
        np.ones(used.sum()),
        Observations(frame + 1, point, there[:, used][frame, point]),
    )
    return solve_from_scratch(bundle)
