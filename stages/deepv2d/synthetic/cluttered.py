"""Clips of cluttered scenes (`data.synthetic: cluttered`), as from a cheap hand-held camera."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.clips import Clip, Clips
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.synthetic.rendering import render
from graphkit.stages.deepv2d.synthetic.scenes import Scene, log_uniform, random_scene

_TRAINING_SCENES, _VALIDATION_SCENES = 200_000, 64
_WALL_GAP = 0.1  # metres that a camera keeps from the walls


class ClutteredClips(Clips):
    """One clip of each cluttered scene. There are so many scenes that a run meets none twice."""

    def __init__(self, config: DeepV2DConfig, training: bool) -> None:
        super().__init__(config, training)
        self.description = f"synthetic, {len(self)} cluttered scenes"

    def __len__(self) -> int:
        return _TRAINING_SCENES if self.training else _VALIDATION_SCENES

    def name(self, index: int) -> str:
        return f"synthetic cluttered scene {index}"

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        model = self.config.model
        rng = np.random.default_rng([self.config.seed, int(self.training), index])
        sides = np.array(model.size[::-1])
        focal = log_uniform(rng, 0.55, 1.5)[0] * sides.max()
        intrinsics = np.array([focal, focal, *((sides - 1) / 2 + rng.normal(0, 0.02, 2) * sides)])
        scene = random_scene(rng, sides / 2 / focal)
        light, depth = render(scene, scene.camera, intrinsics, model.size)
        others = hand_held(rng, scene, float(np.median(depth)), model.frames - 1)
        lights = [light, *(render(scene, pose, intrinsics, model.size)[0] for pose in others)]
        poses = np.linalg.inv([scene.camera, *others])
        poses[:, :3, 3] /= model.unit
        depth = depth / model.unit
        return Clip(photograph(rng, lights), poses, depth, depth, intrinsics)


def hand_held(rng: np.random.Generator, scene: Scene, distance: float, count: int) -> np.ndarray:
    """Return random camera-to-world poses [count, 4, 4] near the scene's own camera.

    Their offsets are in proportion to `distance`, that camera's median depth in metres.
    """
    stride = distance * log_uniform(rng, 0.025, 0.25)[0] * (0.2 if rng.random() < 0.05 else 1)
    direction = rng.normal(0, [1, 0.5, 0.5])
    sides = np.resize([1, -1] if rng.random() < 0.75 else [1], count)
    along = (sides * rng.uniform(0.4, 1.3, count))[:, None] * direction / np.linalg.norm(direction)
    steps = stride * (along + rng.normal(0, 0.2, (count, 3)))
    # People turn towards what they film.
    towards = rng.uniform(0, 1.2) * np.cross(steps, [0, 0, 1]) / distance
    turns = towards + rng.normal(0, log_uniform(rng, 0.005, 0.08)[0], (count, 3))
    poses = scene.camera @ rigid(Rotation.from_rotvec(turns).as_matrix(), steps)
    room = scene.solids[0]
    reach = room.half_size - _WALL_GAP
    poses[:, :3, 3] = poses[:, :3, 3].clip(room.centre - reach, room.centre + reach)
    return poses


def photograph(rng: np.random.Generator, lights: list[np.ndarray]) -> np.ndarray:
    """Turn rendered `lights` [H, W, 3] into uint8 frames [N, H, W, 3], with blur, noise and JPEG.

    One simulated camera takes all frames, but its exposure and its shake vary.
    """
    exposure = rng.uniform(0.3, 0.65) / lights[0].mean() * np.exp(rng.normal(0, 0.06, 3))
    gamma, softness, noise = rng.uniform(0.7, 1.3), rng.uniform(0.4, 0.9), log_uniform(rng, 0.3, 4)
    flicker, shake = log_uniform(rng, 0.005, 0.12)[0], log_uniform(rng, 0.3, 4)[0]
    quality = int(rng.integers(55, 130))  # over 100: not compressed
    height, width, _ = lights[0].shape
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    vignette = (1 - rng.uniform(0, 0.15) * (x * x + y * y)).astype("f")[..., None]
    frames = []
    for light in lights:
        gains = exposure * np.exp(flicker * (rng.normal() + 0.3 * rng.normal(size=3)))
        light = cv2.filter2D(light, -1, _blur(softness, rng.normal(0, shake, 2)))
        levels = 255 * cv2.pow(cv2.transform(light, np.diag(gains)).clip(0, 1) * vignette, gamma)
        levels += noise.astype("f") * rng.standard_normal((height, width, 1), np.float32)
        frame = np.rint(levels).clip(0, 255).astype(np.uint8)
        if quality <= 100:
            _, packed = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, quality])
            frame = cv2.imdecode(packed, cv2.IMREAD_COLOR)
        frames.append(frame)
    return np.stack(frames)


def _blur(softness: float, smear: np.ndarray) -> np.ndarray:
    """Return a 7x7 kernel: a Gaussian of `softness` pixels, with motion blur of `smear` (x, y)."""
    along = np.linspace(-0.5, 0.5, 7)[:, None, None]
    y, x = np.indices((7, 7)) - 3
    squared = np.square(x - along * smear[0]) + np.square(y - along * smear[1])
    kernel = np.exp(-squared / (2 * softness**2)).sum(0)
    return (kernel / kernel.sum()).astype(np.float32)
