"""The default synthetic data (`data.synthetic: boxes`): textured boxes within four walls."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import cast_rays
from graphkit.stages.deepv2d.data.clips import CACHE_BYTES, Clip, Clips
from graphkit.stages.deepv2d.options import DeepV2DConfig

_TRAINING_SCENES, _VALIDATION_SCENES = 320, 64
_TEXELS = 512  # along each side of the texture, which wraps around


@dataclass(frozen=True)
class BoxScene:
    """A scene of K boxes, of which the first encloses the rest, and V cameras. y points down."""

    centres: np.ndarray  # [K, 3]
    half_sizes: np.ndarray  # [K, 3]
    rotations: np.ndarray  # [K, 3, 3], box to world
    colours: np.ndarray  # [K x 3, 3], for each pair of opposite faces
    texture_maps: np.ndarray  # [K x 3, 3]: texels per metre, and the offset in each direction
    cameras: np.ndarray  # [V, 4, 4], camera to world
    focal: float  # in multiples of the image's width


class SyntheticClips(Clips):
    """Clips of box scenes. In training each view is a keyframe; validation has other scenes."""

    def __init__(self, config: DeepV2DConfig, training: bool) -> None:
        super().__init__(config, training)
        self._views = config.neighbours + 1
        self._keyframes = self._views if training else 1
        self._scene_count = _TRAINING_SCENES if training else _VALIDATION_SCENES
        self.description = f"synthetic, {len(self)} clips from {self._scene_count} ray-cast scenes"
        frame_bytes = 7 * config.model.height * config.model.width
        self._scene = functools.lru_cache(self._scene_count)(self._make_scene)
        self._frame = functools.lru_cache(CACHE_BYTES // frame_bytes)(self._render)

    def __len__(self) -> int:
        return self._scene_count * self._keyframes

    def name(self, index: int) -> str:
        return "synthetic scene {}, view {}".format(*divmod(index, self._keyframes))

    def clip(self, index: int, rng: np.random.Generator | None = None) -> Clip:
        number, keyframe = divmod(index, self._keyframes)
        others = [view for view in range(self._views) if view != keyframe]
        views = [keyframe, *(others[i] for i in self.choose(len(others), rng))]
        images, depths = zip(*(self._frame(number, view) for view in views), strict=True)
        scene = self._scene(number)
        intrinsics = _intrinsics(scene, self.config.model.size)
        poses = np.linalg.inv(scene.cameras[views])
        return Clip(np.stack(images), poses, depths[0], depths[0], intrinsics)

    def _make_scene(self, number: int) -> BoxScene:
        rng = np.random.default_rng([self.config.seed, int(self.training), number])
        return random_box_scene(rng, self._views)

    def _render(self, number: int, view: int) -> tuple[np.ndarray, np.ndarray]:
        return render(self._scene(number), view, self.config.model.size)


def random_box_scene(rng: np.random.Generator, views: int) -> BoxScene:
    """Return a scene 3.5 to 5.5 m deep, with boxes in front of `views` nearby camera poses."""
    count = int(rng.integers(4, 8))
    low = -rng.uniform([1.6, 1.2, 1.0], [3.0, 1.8, 2.0])
    high = rng.uniform([1.6, 1.0, 3.5], [3.0, 1.6, 5.5])
    distances = rng.uniform(1.4, 3.4, (count, 1))
    centres = distances * rng.uniform([-0.55, -0.3, 1], [0.55, 0.45, 1], (count, 3))
    half_sizes = rng.uniform(0.08, 0.22, (count, 3)) * distances
    turns = Rotation.from_rotvec(rng.normal(0, [0.2, 0.8, 0.2], (count, 3)))
    heading = Rotation.from_rotvec(rng.uniform(-1, 1, 3) * [0.2, 0.4, 0.08]).as_matrix()

    cameras = np.tile(np.eye(4), (views, 1, 1))
    cameras[:, :3, 3] = rng.uniform(-1, 1, (views, 3)) * [0.16, 0.12, 0.1] @ heading.T
    cameras[:, :3, :3] = heading @ Rotation.from_rotvec(rng.normal(0, 0.01, (views, 3))).as_matrix()

    faces = 3 * (count + 1)
    shades = rng.uniform(0.8, 1.0, (faces, 1))
    colours = np.repeat(rng.uniform(0.5, 1.0, (count + 1, 3)), 3, 0) * shades
    densities = rng.uniform(50, 130, (faces, 1))
    densities[:3] *= 0.6  # walls are far, and a fine texture would alias
    return BoxScene(
        centres=np.vstack([(low + high) / 2, centres @ heading.T]),
        half_sizes=np.vstack([(high - low) / 2, half_sizes]),
        rotations=np.concatenate([np.eye(3)[None], turns.as_matrix()]),
        colours=colours.astype(np.float32),
        texture_maps=np.hstack([densities, rng.uniform(0, _TEXELS, (faces, 2))]).astype("f"),
        cameras=cameras,
        focal=rng.uniform(0.75, 0.95),
    )


def render(scene: BoxScene, view: int, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Render camera number `view` at `size`: a uint8 image [H, W, 3] and float32 depth [H, W]."""
    fx, fy, cx, cy = _intrinsics(scene, size)
    y, x = np.indices(size).reshape(2, -1)
    camera = scene.cameras[view]
    rays = camera[:3, :3] @ np.stack([(x - cx) / fx, (y - cy) / fy, np.ones(len(x))])
    hits = cast_rays(camera[:3, 3], rays.T, scene.centres, scene.half_sizes, scene.rotations)
    face = 3 * hits.box + hits.axis
    density, *offsets = scene.texture_maps.take(face, 0).T
    first = np.where(hits.axis == 0, hits.local[:, 1], hits.local[:, 0])
    second = np.where(hits.axis == 2, hits.local[:, 1], hits.local[:, 2])
    row, column = (
        np.floor(along * density + offset).astype(int) % _TEXELS
        for along, offset in zip((first, second), offsets, strict=True)
    )
    colours = _texture().take(row * _TEXELS + column, 0) * scene.colours.take(face, 0)
    return colours.astype(np.uint8).reshape(*size, 3), hits.distance.reshape(size)


def _intrinsics(scene: BoxScene, size: tuple[int, int]) -> np.ndarray:
    height, width = size
    return np.array([scene.focal * width, scene.focal * width, (width - 1) / 2, (height - 1) / 2])


@functools.cache
def _texture() -> np.ndarray:
    """Return a seamless noise texture with detail at several scales, as [texels², 3] in 0..255."""
    noise = np.random.default_rng(0).normal(size=(4, _TEXELS, _TEXELS))
    frequency = np.hypot(np.fft.fftfreq(_TEXELS)[:, None], np.fft.rfftfreq(_TEXELS))
    spectrum = np.exp(-np.square(frequency * 16)) / (frequency + 1 / 400) ** 1.2
    fields = np.fft.irfft2(np.fft.rfft2(noise) * spectrum)
    fields /= fields.std()
    mixed = 0.85 * fields[:1] + 0.35 * fields[1:]  # shared light and dark, and some colour
    return (160 + 95 * np.tanh(mixed)).reshape(3, -1).T.astype(np.float32, order="C")
