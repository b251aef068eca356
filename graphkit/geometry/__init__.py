"""Rigid motion, cameras, resizing, sampling and ray casting."""

from graphkit.geometry.matrices import (
    BODY_TO_CAMERA,
    CROSS,
    fit_similarity,
    homogeneous,
    is_rotation,
    rigid,
)
from graphkit.geometry.raycast import Hits, cast_rays
from graphkit.geometry.resizing import resize_intrinsics, resize_nearest

__all__ = [
    "BODY_TO_CAMERA",
    "CROSS",
    "Hits",
    "cast_rays",
    "fit_similarity",
    "homogeneous",
    "is_rotation",
    "resize_intrinsics",
    "resize_nearest",
    "rigid",
]
