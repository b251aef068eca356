"""Depth for every frame: matched at keyframes, and carried from them to the others."""

import bisect
import functools
from typing import Literal, NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from graphkit import Model
from graphkit.geometry import resize_intrinsics, resize_nearest
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.posed_depth import PosedDepth
from graphkit.stages.deepv2d.video.filmed import Filmed
from graphkit.stages.deepv2d.video.neighbours import choose_neighbours
from graphkit.stages.deepv2d.video.tracking.trajectory import Course

#: A pixel that no keyframe saw takes a depth from up to this share of the longer side away.
_WIDEST_GAP = 0.06
_LEAST_COVER = 0.05
#: Depths within this share of each other belong to one surface.
_SAME_SURFACE = 0.03
#: Depth per width. The network draws a step as a ramp, which is steeper than most real surfaces.
_STEEPEST = 5.0


class DepthMap(NamedTuple):
    values: np.ndarray  # [h, w] at the network's size; 0 where unknown
    made: Literal["matched", "carried", "none"]

    def at(self, size: tuple[int, int]) -> np.ndarray:
        """Resized smoothly, except across a step or beside a hole, where pixels would fly."""
        smooth = cv2.resize(self.values, size[::-1], interpolation=cv2.INTER_LINEAR)
        nearest = resize_nearest(self.values, size)
        return np.where(np.abs(smooth - nearest) <= _SAME_SURFACE * nearest, smooth, nearest)


class DepthMaps:
    """Asked for in order, each keyframe goes through the network once."""

    def __init__(
        self,
        config: DeepV2DConfig,
        model: Model,
        filmed: Filmed,
        course: Course,
        intrinsics: np.ndarray,
        is_metric: bool,
    ) -> None:
        self._filmed, self._course, self._working_intrinsics = filmed, course, intrinsics
        shape = filmed.image(0).shape[:2]
        self._network = PosedDepth(config, model, shape, is_metric)
        self.size = self._network.size
        self.intrinsics = resize_intrinsics(intrinsics, shape, self.size)
        reach, count = np.array(shape[::-1]) / 2 / intrinsics[:2], config.inference_frames - 1
        chosen = {k: choose_neighbours(course, k, reach, count) for k in sorted(course.keyframes)}
        #: The keyframes that have parallax, and what each is compared with.
        self.neighbours = {keyframe: others for keyframe, others in chosen.items() if others}
        self._keyframes = list(self.neighbours)
        self._matched = functools.lru_cache(4)(self._match)

    def __getitem__(self, frame: int) -> DepthMap:
        if frame in self.neighbours:
            return DepthMap(self._matched(frame), "matched")
        depth = np.zeros(self.size, np.float32)
        for keyframe in [] if self._course.lost[frame] else self._around(frame):
            depth = np.where(depth > 0, depth, self._carried(keyframe, frame))
        if np.mean(depth > 0) < _LEAST_COVER:
            return DepthMap(0 * depth, "none")
        return DepthMap(_close_gaps(depth), "carried")

    def trusted(self, keyframe: int) -> np.ndarray:
        """[h, w]: the pixels near no step that a keyframe beside this one confirms."""
        depth, window = self._matched(keyframe), np.ones((3, 3), np.uint8)
        steps = cv2.dilate(depth, window) - cv2.erode(depth, window)
        is_steep = steps > 2 * _STEEPEST / self.intrinsics[0] * depth
        smooth = cv2.dilate(is_steep.astype(np.uint8), window, iterations=2) == 0
        others = [cv2.medianBlur(self._carried(k, keyframe), 3) for k in self._around(keyframe)]
        agrees = [np.abs(other - depth) < _SAME_SURFACE * depth for other in others]
        return smooth & np.any(agrees, 0) if agrees else smooth

    def _around(self, frame: int) -> list[int]:
        """The keyframes before and after a frame, the nearer first."""
        keyframes, shot = self._keyframes, self._course.shot
        before, after = bisect.bisect_left(keyframes, frame), bisect.bisect_right(keyframes, frame)
        both = keyframes[max(before - 1, 0) : before] + keyframes[after : after + 1]
        return sorted((k for k in both if shot[k] == shot[frame]), key=lambda k: abs(k - frame))

    def _match(self, keyframe: int) -> np.ndarray:
        frames, seen = [keyframe, *self.neighbours[keyframe]], self._course.keyframes[keyframe]
        assert seen is not None
        images = np.stack([self._filmed.image(frame) for frame in frames])
        return self._network(images, self._course.poses[frames], self._working_intrinsics, seen)

    def _carried(self, keyframe: int, frame: int) -> np.ndarray:
        motion = self._course.poses[frame] @ np.linalg.inv(self._course.poses[keyframe])
        return carry(self._matched(keyframe), motion, self.intrinsics)


def carry(depth: np.ndarray, motion: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """A depth map as the camera sees it after `motion`. The nearest point wins; gaps are 0."""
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
    seen = np.full(depth.size, np.inf, np.float32)
    np.minimum.at(seen, (y * width + x)[inside].astype(int), z[inside])
    return np.where(seen < np.inf, seen, 0).reshape(depth.shape)


def _close_gaps(depth: np.ndarray) -> np.ndarray:
    distance, nearest = ndimage.distance_transform_edt(depth <= 0, return_indices=True)
    return np.where(distance <= _WIDEST_GAP * max(depth.shape), depth[tuple(nearest)], 0)
