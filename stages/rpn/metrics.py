"""Scores for single regions and for the proposals of whole scans. None means undefined."""

import numpy as np

from graphkit.stages.rpn.options import CropOptions, ObjectClass
from graphkit.stages.rpn.proposals import Proposals
from graphkit.stages.rpn.scans import Labels

RECALL_AT = (10, 50, 100)

Metrics = dict[str, float | None]


def average_precision(scores: np.ndarray, correct: np.ndarray, total: int) -> float | None:
    """Precision weighted by the rise in recall, with `total` things to find. Ties count as one."""
    if not total:
        return None
    _, level = np.unique(-scores, return_inverse=True)
    found = np.bincount(level, correct.astype(float))
    precision = found.cumsum() / np.bincount(level).cumsum()
    return float(found @ precision / total)


def region_metrics(scores: np.ndarray, positive: np.ndarray, errors: np.ndarray) -> Metrics:
    """scores, positive: [R]. errors: [R, 3], predicted minus true centre, in metres."""
    metrics = {"objectness_ap": average_precision(scores, positive, int(positive.sum()))}
    for name, axes in (("centre_error", 3), ("horizontal_error", 2)):
        distances = np.linalg.norm(errors[positive, :axes], axis=1)
        metrics[name] = float(distances.mean()) if len(distances) else None
        metrics[f"{name}_median"] = float(np.median(distances)) if len(distances) else None
    return metrics


class ScanScores:
    """Matches each scan's proposals with its objects, and pools the outcome."""

    def __init__(self, kind: ObjectClass, crop: CropOptions) -> None:
        self._class = kind
        self._crop = crop
        self.objects = 0  # those that count
        self._scores: list[float] = []  # of the proposals that are not ignored
        self._correct: list[bool] = []
        self._ranks: list[int] = []  # within its scan, of each proposal that claimed an object
        self._errors: list[float] = []

    def add(self, proposals: Proposals, labels: Labels) -> None:
        """`proposals` must be in order of falling score."""
        counting = labels.targets(self._class, self._crop) & labels.moderate
        excusing = labels.resembling(self._class) & ~counting
        unclaimed = counting.copy()
        self.objects += int(counting.sum())
        for rank, centre in enumerate(proposals.centres):
            distances = np.hypot(*(labels.centres[:, :2] - centre[:2]).T)
            near = distances <= self._class.match_distance
            correct = bool((near & unclaimed).any())
            if correct:
                claimed = np.where(unclaimed, distances, np.inf).argmin()
                unclaimed[claimed] = False
                self._ranks.append(rank)
                self._errors.append(float(np.linalg.norm(labels.centres[claimed] - centre)))
            elif (near & excusing).any() or labels.unlabelled_at(centre):
                continue
            self._scores.append(float(proposals.scores[rank]))
            self._correct.append(correct)

    def pool(self, other: "ScanScores") -> None:
        """Take in scans that `other` has matched."""
        self.objects += other.objects
        self._scores += other._scores
        self._correct += other._correct
        self._ranks += other._ranks
        self._errors += other._errors

    def metrics(self) -> Metrics:
        ranks, total = np.array(self._ranks), self.objects
        metrics: Metrics = {
            f"recall_at_{n}": int((ranks < n).sum()) / total if total else None for n in RECALL_AT
        }
        scores, correct = np.array(self._scores), np.array(self._correct)
        metrics["proposal_ap"] = average_precision(scores, correct, total)
        metrics["proposal_error"] = float(np.mean(self._errors)) if self._errors else None
        return metrics
