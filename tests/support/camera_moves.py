"""Synthetic footage of the kinds that mislead a tracker: orbits, wide lenses, things that ride."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.synthetic.rendering import render
from graphkit.stages.deepv2d.synthetic.scenes import Shape, Solid, random_scene


def table_top(seed, has_background=True):
    """Return a scene of textured solids within 0.5 m of the origin, in a room 24 m wide."""
    rng = np.random.default_rng(seed)
    solids = [Solid(Shape.BOX, np.array([0, -3.4, 0]), np.array([12, 4, 12.0]), np.eye(3))]
    for number in range(7):
        shape = Shape.ELLIPSOID if number % 2 else Shape.BOX
        turn = Rotation.random(random_state=rng).as_matrix()
        solids.append(Solid(shape, rng.uniform(-0.3, 0.3, 3), rng.uniform(0.12, 0.3, 3), turn))
    scene = random_scene(rng, np.ones(2))
    faces = 3 * len(solids)
    contrast = np.full(faces, 0.4)
    contrast[:3] = 0.3 if has_background else 0
    mapping = np.column_stack([np.full(faces, 1.0), np.zeros(faces), rng.random((faces, 2))])
    mapping[:3, 0] = 0.3
    surfaces = replace(
        scene.surfaces,
        colour=rng.uniform(0.4, 0.8, (faces, 3)),
        texture=np.arange(faces) % 3,
        contrast=contrast,
        mapping=mapping,
        gloss=np.zeros(faces),
        sharpness=np.ones(faces),
    )
    return replace(scene, solids=solids, surfaces=surfaces, ambient=0.8)


def orbit(frames, degrees, distance):
    """Return camera-to-world poses [F, 4, 4] that circle the origin, from a little above."""
    angles = np.column_stack([np.linspace(0, degrees, frames), np.full(frames, -15)])
    turns = Rotation.from_euler("YX", angles, degrees=True).as_matrix()
    return rigid(turns, -distance * turns[:, :, 2])


def centred(size, focal):
    """Return fx, fy, cx, cy for frames of `size` (H, W). `focal` is in image widths."""
    return np.array([focal * size[1], focal * size[1], (size[1] - 1) / 2, (size[0] - 1) / 2])


def photograph(scene, camera, intrinsics, size, k1=0.0):
    """Return a uint8 picture and its depth, through a lens with the radial distortion `k1`."""
    margin = size[1] // 4 if k1 else 0
    padded = (size[0] + 2 * margin, size[1] + 2 * margin)
    light, depth = render(scene, camera, np.add(intrinsics, [0, 0, margin, margin]), padded)
    if k1:
        seen = (np.indices(size)[::-1].transpose(1, 2, 0) - intrinsics[2:]) / intrinsics[:2]
        ideal = seen
        for _ in range(30):
            ideal = seen / (1 + k1 * np.square(ideal).sum(-1, keepdims=True))
        source = (ideal * intrinsics[:2] + intrinsics[2:] + margin).astype("f")
        light = cv2.remap(light, source, None, cv2.INTER_LINEAR)
        depth = cv2.remap(depth, source, None, cv2.INTER_NEAREST)
    rng = np.random.default_rng(np.frombuffer(camera.tobytes(), np.uint32))
    levels = 210 * cv2.GaussianBlur(light, (3, 3), 0.6) + 1.5 * rng.standard_normal((*size, 1))
    return np.rint(levels).clip(0, 255).astype(np.uint8), depth
