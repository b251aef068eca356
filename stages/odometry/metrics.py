"""KITTI's drift, absolute trajectory error and per-frame error, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit import InputError
from graphkit.geometry import fit_similarity, rigid
from graphkit.stages.odometry.poses import chain, steps_between

METRICS = ("t_rel", "r_rel", "ate", "translation_m", "rotation_deg")

_SEGMENT_METRES = np.arange(100, 900, 100)
_FRAMES_BETWEEN_SEGMENTS = 10


@dataclass(frozen=True)
class Track:
    """An estimated trajectory with its ground truth.

    `truth` is [N, 4, 4]. `estimate` [M, 4, 4] has the poses of the ascending indices `frames` [M].
    """

    truth: np.ndarray
    estimate: np.ndarray
    frames: np.ndarray

    @classmethod
    def from_common_start(
        cls, truth: np.ndarray, estimate: np.ndarray, frames: np.ndarray | None = None
    ) -> "Track":
        """Return a track with both trajectories relative to the first frame that has an estimate.

        `frames` defaults to 0, 1, 2 and so on. `truth` is [N, 4, 4]. `estimate` [M, 4, 4] has the
        poses of the indices `frames` [M] into it.
        """
        frames = np.arange(len(estimate)) if frames is None else frames
        truth = np.linalg.inv(truth[frames[0]]) @ truth
        return cls(truth, np.linalg.inv(estimate[0]) @ estimate, frames)

    def aligned(self, with_scale: bool) -> "Track":
        """Return the track with the estimate fitted to the true positions by least squares.

        The fit is a rigid transform, or with `with_scale` a similarity transform.
        """
        source, target = self.estimate[:, :3, 3], self.truth[self.frames, :3, 3]
        if with_scale and not np.ptp(source, axis=0).any():
            raise InputError("The estimate never moves, so it has no scale. Use --align se3.")
        scale, motion = fit_similarity(source, target, with_scale)
        scaled = rigid(self.estimate[:, :3, :3], scale * source)
        return Track(self.truth, motion @ scaled, self.frames)

    def mean_motion_baseline(self) -> "Track":
        """Return a track of the same frames whose estimate repeats the mean true step."""
        steps = steps_between(self.truth[self.frames[0] : self.frames[-1] + 1])
        turn = Rotation.from_matrix(steps[:, :3, :3]).mean().as_matrix()
        poses = chain(np.broadcast_to(rigid(turn, steps[:, :3, 3].mean(axis=0)), steps.shape))
        return Track(self.truth, poses[self.frames - self.frames[0]], self.frames)

    def errors_between(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the relative pose errors [K, 4, 4] from frames `starts` to frames `ends`.

        `starts` and `ends` are [M] indices into the true poses. Only the K pairs whose frames both
        have an estimate are included. Also returns the mask [M] of those pairs.
        """
        known = np.isin(starts, self.frames) & np.isin(ends, self.frames)
        starts, ends = starts[known], ends[known]
        first, last = (self.estimate[np.searchsorted(self.frames, at)] for at in (starts, ends))
        true = np.linalg.inv(self.truth[starts]) @ self.truth[ends]
        return np.linalg.inv(np.linalg.inv(first) @ last) @ true, known


def score(tracks: Sequence[Track]) -> dict[str, float | None]:
    """Return the `METRICS` by name, pooled over the segments or frames of all tracks.

    `t_rel` is the drift in percent, `r_rel` that in degrees per 100 m, and `ate` the RMS position
    error in metres. `translation_m` and `rotation_deg` are the mean errors of one step between
    frames. A metric is None if it has nothing to average, as drift has on tracks under 100 m.
    """
    drift = np.concatenate([segment_drift(track) for track in tracks])
    steps = np.concatenate([t.errors_between(t.frames, t.frames + 1)[0] for t in tracks])
    offsets = np.concatenate([t.estimate[:, :3, 3] - t.truth[t.frames, :3, 3] for t in tracks])
    # The arc cosine of the trace would turn a file's rounding into hundredths of a degree.
    turns = Rotation.from_matrix(steps[:, :3, :3]).magnitude() if len(steps) else np.empty(0)
    return {
        "t_rel": _mean(100 * drift[:, 0]),
        "r_rel": _mean(100 * np.degrees(drift[:, 1])),
        "ate": float(np.sqrt(np.square(offsets).sum(axis=1).mean())),
        "translation_m": _mean(np.linalg.norm(steps[:, :3, 3], axis=1)),
        "rotation_deg": _mean(np.degrees(turns)),
    }


def segment_drift(track: Track) -> np.ndarray:
    """Return KITTI's drift [segments, 2] over the track's segments of 100 to 800 m.

    The columns are the errors in metres and in radians, each per metre driven.
    """
    strides = np.linalg.norm(np.diff(track.truth[:, :3, 3], axis=0), axis=1)
    travelled = np.append(0, strides.cumsum())
    every_start = np.arange(0, len(travelled), _FRAMES_BETWEEN_SEGMENTS)
    starts, lengths = (grid.ravel() for grid in np.meshgrid(every_start, _SEGMENT_METRES))
    ends = np.searchsorted(travelled, travelled[starts] + lengths, side="right")
    errors, known = track.errors_between(starts, ends)
    cosines = (np.trace(errors[:, :3, :3], axis1=1, axis2=2) - 1) / 2
    sizes = [np.linalg.norm(errors[:, :3, 3], axis=1), np.arccos(cosines.clip(-1, 1))]
    return np.column_stack(sizes) / lengths[known, None]


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
