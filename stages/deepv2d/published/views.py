"""Which frames of a clip are compared with which."""

from dataclasses import dataclass
from typing import Self

import tensorflow.compat.v1 as tf

from graphkit.geometry.products import matmul
from graphkit.stages.deepv2d.geometry import se3


@dataclass(frozen=True)
class Views:
    """The pairs of frames to compare, as `rows` of frame numbers of equal length.

    A row is an anchor, which has a depth map, and then the frames it is compared with. The E edges
    are the rows' (anchor, other) pairs in order. Tensors are [B, frame or edge, ...].
    """

    rows: tuple[tuple[int, ...], ...]

    @classmethod
    def keyframe(cls, frames: int) -> Self:
        """Return the views that compare frame 0 with each other frame."""
        return cls((tuple(range(frames)),))

    @classmethod
    def all_pairs(cls, frames: int) -> Self:
        """Return the views that compare every frame with every other."""
        return cls(tuple((i, *(j for j in range(frames) if j != i)) for i in range(frames)))

    @property
    def anchors(self) -> list[int]:
        """The frames that have a depth map."""
        return [row[0] for row in self.rows]

    @property
    def sources(self) -> list[int]:
        """The anchor frame of each edge."""
        return [row[0] for row in self.rows for _ in row[1:]]

    @property
    def targets(self) -> list[int]:
        """The other frame of each edge."""
        return [frame for row in self.rows for frame in row[1:]]

    def per_edge(self, x: tf.Tensor) -> tf.Tensor:
        """Repeat `x` [B, row, ...] for each row's edges, so that it broadcasts to [B, E, ...]."""
        if len(self.rows) == 1:
            return x
        return pick(x, [number for number, row in enumerate(self.rows) for _ in row[1:]])

    def relative(self, poses: tf.Tensor) -> tf.Tensor:
        """Return each edge's source-to-target motion, from world-to-camera `poses` [B, N, 4, 4].

        The result is [B, E, 4, 4], with the edges in the order of `sources` and `targets`.
        """
        to_world = self.per_edge(se3.inverse(pick(poses, self.anchors)))
        return matmul(pick(poses, self.targets), to_world)


def pick(x: tf.Tensor, frames: list[int]) -> tf.Tensor:
    """Return `x[:, frames]`, by a slice if possible, since a gather's gradient costs far more."""
    if frames == list(range(frames[0], frames[-1] + 1)):
        return x[:, frames[0] : frames[-1] + 1]
    return tf.gather(x, frames, axis=1)
