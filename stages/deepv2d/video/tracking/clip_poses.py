"""The poses of a few frames, from the first one's features."""

import numpy as np

from graphkit.stages.deepv2d.video.tracking.bundle import Bundle, Sightings
from graphkit.stages.deepv2d.video.tracking.features import Picture, search
from graphkit.stages.deepv2d.video.tracking.initialisation import solve_afresh


def clip_bundle(images: np.ndarray, intrinsics: np.ndarray) -> Bundle:
    """`images` [N, H, W, 3] uint8 RGB. A frame with no sightings stays at the first's pose."""
    first, *others = map(Picture, images)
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
        Sightings(frame + 1, point, there[:, used][frame, point]),
    )
    return solve_afresh(bundle)
