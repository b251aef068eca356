"""A synthetic video: a camera that moves through a cluttered scene, rendered frame by frame."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.synthetic.rendering import render
from graphkit.stages.deepv2d.synthetic.scenes import random_scene

_STREAM = 2  # part of the seed; validation scenes use 0 and training scenes 1
_SWAY = np.array([0.3, 0.12, 0.2])  # metres, which keeps clear of the furniture
_LOOKING_ABOUT = np.array([0.08, 0.2, 0.03])  # radians
_FOCAL = 0.9  # times the longer side


class Walk:
    """An endless camera path through scene `number`, with frames of `size` (H, W).

    The camera sways and looks about, by about a centimetre a frame.
    """

    def __init__(self, number: int, size: tuple[int, int]) -> None:
        self.size, self._seed = size, [number, _STREAM]
        rng, sides = np.random.default_rng(self._seed), np.array(size[::-1])
        focal = _FOCAL * sides.max()
        self.intrinsics = np.array([focal, focal, *(sides - 1) / 2])
        self._scene = random_scene(rng, sides / 2 / focal)
        self._paces, self._phases = rng.uniform(0.025, 0.06, 6), rng.uniform(0, 2 * np.pi, 6)
        self._exposure = render(self._scene, self._scene.camera, self.intrinsics, size)[0].mean()

    def pose(self, frame: int) -> np.ndarray:
        """Return the camera-to-world pose [4, 4] of a frame, in metres."""
        waves = np.sin(self._paces * frame + self._phases)
        turn = Rotation.from_rotvec(_LOOKING_ABOUT * waves[3:]).as_matrix()
        return self._scene.camera @ rigid(turn, _SWAY * waves[:3])

    def depth(self, pose: np.ndarray) -> np.ndarray:
        """Render the depth [H, W] in metres from a camera-to-world pose."""
        return render(self._scene, pose, self.intrinsics, self.size)[1]

    def image(self, pose: np.ndarray) -> np.ndarray:
        """Render a uint8 image [H, W, 3] from a camera-to-world pose, which seeds its noise."""
        light = render(self._scene, pose, self.intrinsics, self.size)[0]
        rng = np.random.default_rng(np.frombuffer(pose.tobytes(), np.uint32))
        levels = 115 / self._exposure * cv2.GaussianBlur(light, (3, 3), 0.6)
        levels += 1.5 * rng.standard_normal((*self.size, 1), np.float32)
        return np.rint(levels).clip(0, 255).astype(np.uint8)
