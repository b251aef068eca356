"""Casting rays at boxes in NumPy, which the synthetic data sets use for rendering."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Hits:
    """The first surface along each of N rays."""

    distance: np.ndarray  # [N] in multiples of the ray's direction; inf for a miss
    box: np.ndarray  # [N] index of the box; -1 for a miss
    axis: np.ndarray  # [N] which of the box's axes the face is normal to
    local: np.ndarray  # [N, 3] the point in the box's frame, for textures


def cast_rays(
    origin: np.ndarray,
    directions: np.ndarray,
    centres: np.ndarray,
    half_sizes: np.ndarray,
    rotations: np.ndarray,
) -> Hits:
    """Return the first hit of each ray in `directions` [N, 3] from `origin` [3] on K >= 1 boxes.

    A box around the origin is hit from inside, like a room. centres, half_sizes: [K, 3]. rotations:
    [K, 3, 3], box to world. All but `half_sizes`, which lie along each box's own axes, are in the
    world's frame. The directions need not be unit vectors: a hit's distance is in multiples of its
    direction, and inf for a miss.
    """
    rays = np.ascontiguousarray(directions.T, np.float32)
    starts = np.einsum("kji,kj->ki", rotations, origin - centres).astype(np.float32)
    distance = np.full(rays.shape[1], np.inf, np.float32)
    box = np.full(rays.shape[1], -1)
    local = np.zeros_like(rays)
    for index, (start, half) in enumerate(zip(starts, half_sizes.astype(np.float32), strict=True)):
        along = rotations[index].T.astype(np.float32) @ rays
        with np.errstate(divide="ignore", invalid="ignore"):
            low, high = (-half - start)[:, None] / along, (half - start)[:, None] / along
        leave = np.fmax(low, high).min(axis=0)
        inside = (np.abs(start) < half).all()
        reach = leave if inside else np.fmin(low, high).max(axis=0)
        nearer = np.flatnonzero((reach <= leave) & (reach > 0) & (reach < distance))
        distance[nearer], box[nearer] = reach[nearer], index
        local[:, nearer] = start[:, None] + along[:, nearer] * reach[nearer]
    axis = (np.abs(local.T) / half_sizes[box]).argmax(axis=1)
    return Hits(distance, box, axis, local.T)
