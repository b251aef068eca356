"""Ray-casting a scene. Each solid is tested only against the pixels that it can cover."""

import itertools

import numpy as np

from graphkit.stages.deepv2d.synthetic import textures
from graphkit.stages.deepv2d.synthetic.scenes import Scene, Shape, Solid

_GRAZING = np.float32(1e-20)  # stands in for the slope of a ray along a face
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))
#: 1 for the axes along which each shape is round.
_ROUND = {Shape.BOX: (0, 0, 0), Shape.CYLINDER: (1, 0, 1), Shape.ELLIPSOID: (1, 1, 1)}


def render(
    scene: Scene, camera: np.ndarray, intrinsics: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Render `scene` from the camera-to-world pose `camera`, with fx, fy, cx, cy and size (H, W).

    Returns the light [H, W, 3], about 0 to 1, and the depth [H, W] in metres.
    """
    fx, fy, cx, cy = intrinsics
    x, y = (np.arange(size[1]) - cx) / fx, (np.arange(size[0]) - cy) / fy
    depth, seen = np.full(size, np.inf, np.float32), np.zeros(size, np.intp)
    for number, solid in enumerate(scene.solids):
        if (window := _window(solid, camera, x, y)) is None:
            continue
        enter, leave = _crossing(solid, camera, x[window[1]], y[window[0]])
        if number == 0:
            depth[:] = leave
            continue
        nearer = (enter > 0) & (enter < leave) & (enter < depth[window])
        np.copyto(depth[window], enter, where=nearer)
        np.copyto(seen[window], number, where=nearer)
    rays = _directions(camera[:3, :3], x, y)
    return _shade(scene, seen, camera[:3, 3].astype("f"), rays, depth, float(fx)), depth


def _directions(matrix: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return `matrix` times each ray (x, y, 1), as [3, h, w], for `x` [w] and `y` [h]."""
    across = (matrix[:, :1] * x + matrix[:, 2:]).astype("f")
    return across[:, None, :] + (matrix[:, 1:2] * y).astype("f")[:, :, None]


def _window(
    solid: Solid, camera: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[slice, ...] | None:
    """Return the slices of rows and columns that a solid can cover, or None if it is out of view.

    `x` and `y` are the normalised coordinates of the image's columns and rows. `camera` is the 4x4
    camera-to-world pose.
    """
    corners = (_CORNERS * solid.half_size) @ solid.rotation.T + solid.centre
    corners = (corners - camera[:3, 3]) @ camera[:3, :3]
    if corners[:, 2].min() <= 0:
        return np.s_[:, :] if corners[:, 2].max() > 0 else None
    spans = [
        np.searchsorted(rays, [along.min(), along.max()])
        for rays, along in ((y, corners[:, 1] / corners[:, 2]), (x, corners[:, 0] / corners[:, 2]))
    ]
    return tuple(slice(*span) for span in spans) if all(a < b for a, b in spans) else None


def _crossing(
    solid: Solid, camera: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the depths [h, w] at which each ray (x, y, 1) enters and leaves `solid`.

    A ray that misses has NaN, or leaves before it enters. `camera` is the 4x4 camera-to-world pose.
    `x` [w] and `y` [h] are the normalised coordinates of the columns and rows.
    """
    to_unit = solid.rotation.T / solid.half_size[:, None]
    start = (to_unit @ (camera[:3, 3] - solid.centre)).astype("f")[:, None, None]
    rays, is_round = (
        _directions(to_unit @ camera[:3, :3], x, y),
        np.array(_ROUND[solid.shape], bool),
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse = 1 / np.where(rays[~is_round] == 0, _GRAZING, rays[~is_round])
        middle, half = -start[~is_round] * inverse, np.abs(inverse)
        enter, leave = (
            (middle - half).max(0, initial=-np.inf),
            (middle + half).min(0, initial=np.inf),
        )
        if is_round.any():
            start, rays = start[is_round], rays[is_round]
            squared = np.square(rays).sum(0)
            middle = -(start * rays).sum(0) / squared
            half = np.sqrt((1 - np.square(start + middle * rays).sum(0)) / squared)
            enter, leave = np.maximum(enter, middle - half), np.minimum(leave, middle + half)
    return enter, leave


def _shade(
    scene: Scene,
    seen: np.ndarray,
    eye: np.ndarray,
    rays: np.ndarray,
    depth: np.ndarray,
    focal: float,
) -> np.ndarray:
    """Return the light [H, W, 3] that reaches `eye` along `rays` [3, H, W] from `depth` [H, W].

    `seen` [H, W] is the index of the solid at each pixel, and `focal` is in pixels.
    """

    def per_pixel(values: object, index: np.ndarray = seen) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(np.asarray(values, "f"), 0, -1)).take(index, -1)

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ihw,ihw->hw", a, b)

    def unit(a: np.ndarray) -> np.ndarray:
        return a / np.sqrt(dot(a, a) + np.float32(1e-12))

    solids, surfaces = scene.solids, scene.surfaces
    points = eye[:, None, None] + rays * depth
    rotation, half = (
        per_pixel([s.rotation for s in solids]),
        per_pixel([s.half_size for s in solids]),
    )
    local = np.einsum("ijhw,ihw->jhw", rotation, points - per_pixel([s.centre for s in solids]))
    extent = np.abs(local) / half
    on_x, on_z = extent[0] >= np.maximum(extent[1], extent[2]), extent[2] > np.maximum(*extent[:2])
    facing = np.stack([on_x, ~(on_x | on_z), on_z])
    face = 3 * seen + facing[1] + 2 * on_z
    is_round = per_pixel([_ROUND[s.shape] for s in solids]) > 0
    curved = is_round[0] & (is_round[1] | (extent[1] < 0.999))
    normal = unit(np.where(curved & is_round | ~curved & facing, local / (half * half), 0))
    normal = np.einsum("ijhw,jhw->ihw", rotation, normal)

    first, second = np.where(on_x, local[1], local[0]), np.where(on_z, local[1], local[2])
    cosine, sine, u, v = per_pixel(surfaces.mapping, face)
    slant = np.sqrt(np.maximum(np.abs(dot(normal, rays)), 0.02))
    pattern = textures.look_up(
        surfaces.texture.take(face),
        cosine * first - sine * second + u,
        sine * first + cosine * second + v,
        np.hypot(cosine, sine) * depth / slant * (textures.SIDE / focal),
    )

    to_lamp = unit(scene.lamp.astype("f")[:, None, None] - points)
    light = scene.ambient + (1 - scene.ambient) * 1.5 * np.abs(dot(normal, to_lamp))
    waves = scene.shadows.astype("f")
    phases = np.einsum("ki,ihw->khw", waves[:, :3], points) + waves[:, 3, None, None]
    light *= 1 + 0.07 * np.sin(phases).sum(0)
    # Glare moves with the camera, and so matches at the wrong depth.
    mirrored = np.abs(dot(normal, unit(to_lamp - unit(rays))))
    glare = np.exp(np.maximum((mirrored - 1) * per_pixel(surfaces.sharpness, face), -20))
    glare *= per_pixel(surfaces.gloss, face)
    albedo = np.exp(pattern * per_pixel(surfaces.contrast, face)[..., None])
    albedo *= surfaces.colour.astype("f").take(face, 0)
    return albedo * light[..., None] + glare[..., None]
