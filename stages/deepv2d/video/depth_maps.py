"""Depth for every frame: "matched" by the network at keyframes, "carried" (warped) to others."""

import bisect
import functools
from typing import Literal, NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from graphkit import Model
from graphkit.geometry import resize_intrinsics, resize_nearest
from graphkit.stages.deepv2d.data.clips import resize_image
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.posed_depth import PosedDepth
from graphkit.stages.deepv2d.video.neighbours import choose_neighbours
from graphkit.stages.deepv2d.video.solving import SolvedVideo

#: A pixel that no keyframe saw takes a depth from up to this share of the longer side away.
_WIDEST_GAP = 0.06
_LEAST_COVER = 0.05
#: Depths within this share of each other belong to one surface.
_SAME_SURFACE = 0.03
#: The change of depth per unit of sideways distance above which a surface counts as a depth edge.
#: The network blurs an edge into a ramp, which is steeper than most real surfaces.
_STEEPEST = 5.0


class DepthMap(NamedTuple):
    """One frame's depth, and how it was `made`: by the network, by warping, or not at all."""

    values: np.ndarray  # [h, w] at the network's size; 0 where unknown
    made: Literal["matched", "carried", "none"]

    def confidence_at(self, size: tuple[int, int]) -> np.ndarray:
        """Return the confidence in 0..1, resized to `size` (H, W). It is 0 where the depth is."""
        return (self.at(size) > 0).astype("f")

    def at(self, size: tuple[int, int]) -> np.ndarray:
        """Return the depth resized to `size` (H, W), without blending across edges or holes."""
        smooth = cv2.resize(self.values, size[::-1], interpolation=cv2.INTER_LINEAR)
        nearest = resize_nearest(self.values, size)
        return np.where(np.abs(smooth - nearest) <= _SAME_SURFACE * nearest, smooth, nearest)


class View(NamedTuple):
    """A keyframe as a pinhole camera would have seen it, for fusing. Arrays are [h, w]."""

    depth: np.ndarray  # 0 where unknown
    reliable: np.ndarray  # the pixels that are fit for the cloud
    colours: np.ndarray  # [h, w, 3] uint8 RGB
    intrinsics: np.ndarray  # fx, fy, cx, cy
    pose: np.ndarray  # [4, 4] world to camera


class DepthMaps:
    """A video's depth maps, computed on demand: `maps[frame]` is a `DepthMap`.

    If frames are asked for in order, the network runs once for each keyframe. `intrinsics` are for
    the video's images, and `is_metric` says whether the trajectory is in true metres.
    """

    def __init__(self, config: DeepV2DConfig, model: Model, solved: SolvedVideo) -> None:
        video, trajectory, is_metric = solved.video, solved.trajectory, solved.is_metric
        intrinsics = solved.lens.intrinsics
        self._video, self._trajectory, self._working_intrinsics = video, trajectory, intrinsics
        shape = video.image(0).shape[:2]
        self._network = PosedDepth(config, model, shape, is_metric)
        self.size = self._network.size
        self.intrinsics = resize_intrinsics(intrinsics, shape, self.size)
        reach, count = np.array(shape[::-1]) / 2 / intrinsics[:2], config.inference_frames - 1
        chosen = {
            k: choose_neighbours(trajectory, k, reach, count) for k in sorted(trajectory.keyframes)
        }
        #: The keyframes that have parallax, and what each is compared with.
        self.neighbours = {keyframe: others for keyframe, others in chosen.items() if others}
        self._keyframes = list(self.neighbours)
        self._matched = functools.lru_cache(4)(self._match)

    def __getitem__(self, frame: int) -> DepthMap:
        if frame in self.neighbours:
            return DepthMap(self._matched(frame), "matched")
        depth = np.zeros(self.size, np.float32)
        for keyframe in [] if self._trajectory.lost[frame] else self._around(frame):
            depth = np.where(depth > 0, depth, self._carried(keyframe, frame))
        if np.mean(depth > 0) < _LEAST_COVER:
            return DepthMap(0 * depth, "none")
        return DepthMap(_close_gaps(depth), "carried")

    def view(self, keyframe: int) -> View:
        """Return one of the keyframes in `neighbours`, ready for fusing."""
        colours = resize_image(self._video.image(keyframe), self.size)
        depth, reliable = self._matched(keyframe), self.reliable_pixels(keyframe)
        return View(depth, reliable, colours, self.intrinsics, self._trajectory.poses[keyframe])

    def reliable_pixels(self, keyframe: int) -> np.ndarray:
        """Return a mask [h, w] of the keyframe's pixels that are fit for the point cloud.

        They lie away from depth edges, and agree with an adjacent keyframe if there is one.
        """
        depth, window = self._matched(keyframe), np.ones((3, 3), np.uint8)
        steps = cv2.dilate(depth, window) - cv2.erode(depth, window)
        is_steep = steps > 2 * _STEEPEST / self.intrinsics[0] * depth
        smooth = cv2.dilate(is_steep.astype(np.uint8), window, iterations=2) == 0
        others = [cv2.medianBlur(self._carried(k, keyframe), 3) for k in self._around(keyframe)]
        agrees = [np.abs(other - depth) < _SAME_SURFACE * depth for other in others]
        return smooth & np.any(agrees, 0) if agrees else smooth

    def _around(self, frame: int) -> list[int]:
        """Return the keyframes just before and after `frame` in its shot, the nearer first."""
        keyframes, shot = self._keyframes, self._trajectory.shot
        before, after = bisect.bisect_left(keyframes, frame), bisect.bisect_right(keyframes, frame)
        both = keyframes[max(before - 1, 0) : before] + keyframes[after : after + 1]
        return sorted((k for k in both if shot[k] == shot[frame]), key=lambda k: abs(k - frame))

    def _match(self, keyframe: int) -> np.ndarray:
        """Run the network on a keyframe and its neighbours, and return its depth [h, w]."""
        frames, distances = (
            [keyframe, *self.neighbours[keyframe]],
            self._trajectory.keyframes[keyframe],
        )
        assert distances is not None
        images = np.stack([self._video.image(frame) for frame in frames])
        return self._network(
            images, self._trajectory.poses[frames], self._working_intrinsics, distances
        )

    def _carried(self, keyframe: int, frame: int) -> np.ndarray:
        """Return the depth of `keyframe`, warped into the view of `frame`.

        Both are frame numbers. The result is [h, w], at the network's size.
        """
        motion = self._trajectory.poses[frame] @ np.linalg.inv(self._trajectory.poses[keyframe])
        return carry(self._matched(keyframe), motion, self.intrinsics)


def carry(depth: np.ndarray, motion: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Warp `depth` [h, w] into another camera, to which `motion` [4, 4] leads from its own.

    Both have the `intrinsics` fx, fy, cx, cy. The nearest point wins each pixel, and gaps are 0.
    """
    (fx, fy, cx, cy), (height, width) = intrinsics, depth.shape
    camera = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    turn = (camera @ motion[:3, :3] @ np.linalg.inv(camera)).astype("f")
    rows, columns = np.arange(height, dtype="f")[:, None], np.arange(width, dtype="f")
    x, y, z = (
        depth * (along[0] * columns + (along[1] * rows + along[2])) + shift
        for along, shift in zip(turn, (camera @ motion[:3, 3]).astype("f"), strict=True)
    )
    ahead = z > 0.05 * depth
    x, y = (np.rint(np.divide(along, z, out=np.full_like(z, -1), where=ahead)) for along in (x, y))
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    z_buffer = np.full(depth.size, np.inf, np.float32)
    np.minimum.at(z_buffer, (y * width + x)[inside].astype(int), z[inside])
    return np.where(z_buffer < np.inf, z_buffer, 0).reshape(depth.shape)


def _close_gaps(depth: np.ndarray) -> np.ndarray:
    """Fill each zero in `depth` with the nearest known value, if that is within `_WIDEST_GAP`."""
    distance, nearest = ndimage.distance_transform_edt(depth <= 0, return_indices=True)
    return np.where(distance <= _WIDEST_GAP * max(depth.shape), depth[tuple(nearest)], 0)
