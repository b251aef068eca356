"""Depth for every frame: "matched" by the network at keyframes, "carried" (warped) to others."""

import bisect
import functools
from typing import Literal, NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from graphkit import Model
from graphkit.geometry import resize_nearest
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.posed_depth import PosedDepth
from graphkit.stages.deepv2d.video.depth.confidence import Other, agreement, evidence
from graphkit.stages.deepv2d.video.depth.neighbours import choose_neighbours, view_distances
from graphkit.stages.deepv2d.video.depth.pinhole import Pinhole
from graphkit.stages.deepv2d.video.depth.sky import sky
from graphkit.stages.deepv2d.video.depth.warping import SAME_SURFACE, carry
from graphkit.stages.deepv2d.video.solving import SolvedVideo
from graphkit.stages.deepv2d.video.tracking.features import blanked

#: A pixel that no keyframe saw takes a depth from up to this share of the longer side away, with
#: this share of its confidence.
_WIDEST_GAP, _GAP_CONFIDENCE = 0.06, 0.25
_LEAST_COVER = 0.05
#: A keyframe's depth is compared with those of the keyframes this many places away.
_COMPARED = (-2, -1, 1, 2)
#: The change of depth per unit of sideways distance above which a surface counts as a depth edge.
#: The network blurs an edge into a ramp, which is steeper than most real surfaces.
STEEPEST = 5.0
#: The least confidence of a depth that is given at all, and of one that goes into the cloud.
_KNOWN, _FIT_FOR_CLOUD = 0.015, 0.2
#: In near depths. The network's range ends just beyond, so what it puts there may be any further.
_FURTHEST = 17


class DepthMap(NamedTuple):
    """One frame's depth, and how it was `made`: by the network, by warping, or not at all."""

    values: np.ndarray  # [h, w] at the network's size; 0 where unknown
    confidence: np.ndarray  # [h, w] in 0..1; 0 where the depth is
    made: Literal["matched", "carried", "none"]

    def at(self, size: tuple[int, int]) -> np.ndarray:
        """Return the depth resized to `size` (H, W), without blending across edges or holes."""
        smooth = cv2.resize(self.values, size[::-1], interpolation=cv2.INTER_LINEAR)
        nearest = resize_nearest(self.values, size)
        return np.where(np.abs(smooth - nearest) <= SAME_SURFACE * nearest, smooth, nearest)

    def confidence_at(self, size: tuple[int, int]) -> np.ndarray:
        return resize_nearest(self.confidence, size)


class View(NamedTuple):
    """A keyframe as a pinhole camera would have seen it, for fusing. Arrays are [h, w]."""

    depth: np.ndarray  # 0 where unknown
    reliable: np.ndarray  # the pixels that are fit for the cloud
    colours: np.ndarray  # [h, w, 3] uint8 RGB
    intrinsics: np.ndarray  # fx, fy, cx, cy
    pose: np.ndarray  # [4, 4] world to camera


class _Picture(NamedTuple):
    """A frame in the pinhole camera, with the pixels that are `left_out` [h, w] painted over."""

    colours: np.ndarray  # [h, w, 3] uint8 RGB
    left_out: np.ndarray


class DepthMaps:
    """A solved video's depth maps, computed on demand: `maps[frame]` is a `DepthMap`.

    If frames are asked for in order, the network runs once for each keyframe.
    """

    def __init__(self, config: DeepV2DConfig, model: Model, solved: SolvedVideo) -> None:
        self._video, self._trajectory, shape = solved.video, solved.trajectory, solved.video.size
        self._network = PosedDepth(config, model, shape, solved.is_metric)
        self._size = size = self._network.size
        self._pinhole = Pinhole(solved.lens.resized(shape, size), size)
        self._intrinsics = self._pinhole.intrinsics
        reach, count = np.array(size[::-1]) / 2 / self._intrinsics[:2], config.inference_frames - 1
        chosen = {
            keyframe: choose_neighbours(self._trajectory, keyframe, reach, count)
            for keyframe in sorted(self._trajectory.keyframes)
        }
        #: The keyframes that have parallax, and what each is compared with.
        self.neighbours = {keyframe: others for keyframe, others in chosen.items() if others}
        self._keyframes = list(self.neighbours)
        self._picture = functools.lru_cache(48)(self._read)
        self._depth = functools.lru_cache(8)(self._match)
        self._confidence = functools.lru_cache(4)(self._judge)

    def __getitem__(self, frame: int) -> DepthMap:
        is_matched = frame in self.neighbours
        depth, confidence = (
            (self._depth(frame), self._confidence(frame)) if is_matched else self._carried(frame)
        )
        depth, confidence = map(self._pinhole.in_frame, (depth, confidence))
        known = confidence > 0
        if (left_out := self._video.left_out(frame)).any():
            shares = cv2.resize(
                left_out.astype("f"), self._size[::-1], interpolation=cv2.INTER_AREA
            )
            known &= shares == 0
        if not known.any():
            return DepthMap(0 * depth, 0 * confidence, "none")
        return DepthMap(depth * known, confidence * known, "matched" if is_matched else "carried")

    def view(self, keyframe: int) -> View:
        """Return one of the keyframes in `neighbours`, ready for fusing."""
        depth, confidence = self._depth(keyframe), self._confidence(keyframe)
        window = np.ones((3, 3), np.uint8)
        steps = cv2.dilate(depth, window) - cv2.erode(depth, window)
        is_steep = steps > 2 * STEEPEST / self._intrinsics[0] * depth
        is_smooth = cv2.dilate(is_steep.astype(np.uint8), window, iterations=2) == 0
        return View(
            depth * (confidence > 0),
            is_smooth & (confidence > _FIT_FOR_CLOUD),
            self._picture(keyframe).colours,
            self._intrinsics,
            self._trajectory.poses[keyframe],
        )

    def _read(self, frame: int) -> _Picture:
        colours, left_out = self._video.image(frame), self._video.left_out(frame)
        if left_out.any():
            colours = blanked(colours, left_out)
        left_out = self._pinhole.mask(left_out) | self._pinhole.outside
        return _Picture(self._pinhole.image(colours), left_out)

    def _motion(self, source: int, target: int) -> np.ndarray:
        """Return the transform [4, 4] from one frame's camera to another's."""
        return self._trajectory.poses[target] @ np.linalg.inv(self._trajectory.poses[source])

    def _match(self, keyframe: int) -> np.ndarray:
        """Run the network on a keyframe and its neighbours. Return depth [h, w], 0 if left out."""
        frames = [keyframe, *self.neighbours[keyframe]]
        distances = view_distances(self._trajectory, keyframe)
        images = np.stack([self._picture(frame).colours for frame in frames])
        depth = self._network(images, self._trajectory.poses[frames], self._intrinsics, distances)
        return depth * ~self._picture(keyframe).left_out

    def _judge(self, keyframe: int) -> np.ndarray:
        """Return the confidence [h, w] of a keyframe's depth."""

        def grey(frame: int) -> np.ndarray:
            return cv2.cvtColor(self._picture(frame).colours, cv2.COLOR_RGB2GRAY).astype("f")

        depth, distances = self._depth(keyframe), view_distances(self._trajectory, keyframe)
        place = bisect.bisect_left(self._keyframes, keyframe)
        compared = self._in_shot(keyframe, [place + offset for offset in _COMPARED])
        depths = [Other(self._depth(other), self._motion(keyframe, other)) for other in compared]
        frames = dict.fromkeys(self.neighbours[keyframe])
        greys = [Other(grey(other), self._motion(keyframe, other)) for other in frames]
        confidence = agreement(depth, depths, self._intrinsics)
        confidence *= evidence(depth, grey(keyframe), greys, self._intrinsics)
        is_known = (depth > 0) & (depth < _FURTHEST * distances.near)
        is_known &= ~sky(self._picture(keyframe).colours, depth, distances.near)
        return confidence * (is_known & (confidence > _KNOWN))

    def _in_shot(self, frame: int, places: list[int]) -> list[int]:
        """Return the keyframes at those `places` of `neighbours` that exist in `frame`'s shot."""
        keyframes = [self._keyframes[p] for p in places if 0 <= p < len(self._keyframes)]
        return [k for k in keyframes if self._trajectory.shot[k] == self._trajectory.shot[frame]]

    def _carried(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """Return depth and confidence [h, w], warped from the keyframes on either side."""
        depth, confidence = np.zeros((2, *self._size), np.float32)
        after = bisect.bisect_right(self._keyframes, frame)
        around = [] if self._trajectory.lost[frame] else self._in_shot(frame, [after - 1, after])
        for keyframe in sorted(around, key=lambda keyframe: abs(keyframe - frame)):
            own, motion = self._depth(keyframe), self._motion(keyframe, frame)
            theirs, trust = carry(own, self._confidence(keyframe), motion, self._intrinsics)
            is_new = depth == 0
            depth, confidence = np.where(is_new, theirs, depth), np.where(is_new, trust, confidence)
        if np.mean(depth > 0) < _LEAST_COVER:
            return 0 * depth, 0 * confidence
        gaps = np.nonzero(depth == 0)
        nearest = ndimage.distance_transform_edt(
            depth == 0, return_distances=False, return_indices=True
        )[:, *gaps]
        is_close = np.hypot(*(nearest - gaps)) <= _WIDEST_GAP * max(self._size)
        depth[gaps] = depth[*nearest]
        confidence[gaps] = _GAP_CONFIDENCE * is_close * confidence[*nearest]
        return depth, confidence
