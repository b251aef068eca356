"""Errors of a camera's estimated path: its positions, its orientations and its direction."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from graphkit.geometry import fit_similarity


class PathScore:
    """Running errors of whole paths, pooled over their frames, beside those of trivial paths."""

    def __init__(self) -> None:
        self._distances: list[float] = []
        self._line_distances: list[float] = []
        self._angles: list[float] = []
        self._unturned_angles: list[float] = []
        #: For each shot, its direction's error and how much that counts.
        self._directions: list[tuple[float, float]] = []

    def add(
        self, found: np.ndarray, truth: np.ndarray, lost: np.ndarray, shot: np.ndarray
    ) -> float:
        """Score one recording, and return the factor that takes its lengths to the truth's.

        `found` and `truth` [F, 4, 4] are camera to world, and a true pose is NaN where unknown.
        `lost` [F] and `shot` [F] are as in `Trajectory`. Positions are scored over all frames, so
        that giving up does not pay. Angles are scored only where the result claims to be right:
        among the frames of a shot that are not lost.
        """
        posed = np.isfinite(truth).all(axis=(1, 2))
        places = truth[posed, :3, 3]
        scale, distances = position_errors(found[posed, :3, 3], places)
        self._distances += list(distances)
        line = np.outer(np.flatnonzero(posed), [1.0, 0, 0])
        self._line_distances += list(position_errors(line, places)[1])
        for number in np.unique(shot):
            frames = posed & ~lost & (shot == number)
            if np.count_nonzero(frames) > 1:  # a single frame is always right about itself
                self._add_shot(found[frames], truth[frames])
        return scale

    def result(self) -> dict[str, float | None]:
        """Return `ate` in the truth's unit and three errors in degrees; None if none was scored."""
        angles, weights = np.reshape(self._directions, (-1, 2)).T
        return {
            **_summary(self._distances, self._angles),
            "direction_error": float(angles @ weights / weights.sum()) if weights.any() else None,
        }

    def baseline(self) -> dict[str, float | None]:
        """Return the errors of a camera that moves evenly along a line and never turns."""
        return _summary(self._line_distances, self._unturned_angles)

    def _add_shot(self, found: np.ndarray, truth: np.ndarray) -> None:
        """Score the angles of camera-to-world poses [N, 4, 4] that share one world frame."""
        true_turns = Rotation.from_matrix(truth[:, :3, :3])
        alignment, angles = _aligned(true_turns * Rotation.from_matrix(found[:, :3, :3]).inv())
        self._angles += list(angles)
        self._unturned_angles += list(_aligned(true_turns)[1])
        # A camera that slides the wrong way without turning has the right orientations, and a
        # similarity fit turns its path around. Only the two together show the mistake.
        way, true_way = (poses[:, :3, 3] - poses[0, :3, 3] for poses in (found, truth))
        way, true_way = alignment.apply(way - way.mean(axis=0)), true_way - true_way.mean(axis=0)
        cosine = np.vdot(way, true_way) / (np.linalg.norm(way) * np.linalg.norm(true_way) or 1.0)
        angle = np.degrees(np.arccos(np.clip(cosine, -1, 1)))
        self._directions.append((float(angle), float(np.square(true_way).sum())))


def position_errors(found: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """Align positions `found` [F, 3] to `truth` by a similarity transform.

    Returns the transform's scale, and the remaining distances [F].
    """
    scale, motion = fit_similarity(found, truth)
    return scale, np.linalg.norm(scale * found @ motion[:3, :3].T + motion[:3, 3] - truth, axis=1)


def _aligned(offsets: Rotation) -> tuple[Rotation, np.ndarray]:
    """Return the mean of N rotations between two worlds, and each one's angle from it [N]."""
    mean = offsets.mean()
    return mean, np.degrees((offsets * mean.inv()).magnitude())


def _summary(distances: Sequence[float], angles: Sequence[float]) -> dict[str, float | None]:
    return {
        "ate": _rms(distances),
        "orientation_error": _rms(angles),
        "orientation_error_max": float(max(angles)) if angles else None,
    }


def _rms(values: Sequence[float]) -> float | None:
    return float(np.sqrt(np.mean(np.square(values)))) if values else None
