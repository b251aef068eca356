"""Scores for single regions and for the proposals of whole scans. None means undefined."""

import numpy as np

from graphkit.stages.rpn.options import CropOptions, ObjectClass
from graphkit.stages.rpn.proposals import Proposals
from graphkit.stages.rpn.scans import Labels

RECALL_AT = (10, 50, 100)

Metrics = dict[str, float | None]


def average_precision(scores: np.ndarray, correct: np.ndarray, total: int) -> float | None:
    """Return the average precision of detections, or None if there is nothing to find.

    `scores` and `correct` (bools) are [N], and `total` is the number of true objects. Detections
    with equal scores form one point of the precision-recall curve.
    """
    if not total:
        return None
    _, level = np.unique(-scores, return_inverse=True)
    found = np.bincount(level, correct.astype(float))
    precision = found.cumsum() / np.bincount(level).cumsum()
    return float(found @ precision / total)


def region_metrics(scores: np.ndarray, positive: np.ndarray, errors: np.ndarray) -> Metrics:
    """Return the objectness AP, and the mean and median centre errors over the positives.

    `scores` and `positive` (bools) are [R]. `errors` [R, 3] is the predicted minus the true centre,
    in metres.

    The keys are `objectness_ap`, `centre_error` (3-D), `horizontal_error` (x and y only),
    `centre_error_median` and `horizontal_error_median`. Each is None without a positive.
    """
    metrics = {"objectness_ap": average_precision(scores, positive, int(positive.sum()))}
    for name, axes in (("centre_error", 3), ("horizontal_error", 2)):
        distances = np.linalg.norm(errors[positive, :axes], axis=1)
        metrics[name] = float(distances.mean()) if len(distances) else None
        metrics[f"{name}_median"] = float(np.median(distances)) if len(distances) else None
    return metrics


class ScanScores:
    """An accumulator that matches each scan's proposals to its objects, for recall and AP."""

    def __init__(self, kind: ObjectClass, crop: CropOptions) -> None:
        self._class = kind
        self._crop = crop
        self.objects = 0  # labelled objects that count towards recall
        self._scores: list[float] = []  # of the proposals that are not ignored
        self._correct: list[bool] = []
        self._ranks: list[int] = []  # each true positive's rank within its scan
        self._errors: list[float] = []

    def add(self, proposals: Proposals, labels: Labels) -> None:
        """Match one scan's proposals, which must be sorted by descending score, to its labels."""
        counting = labels.targets(self._class, self._crop) & labels.moderate
        ignored = labels.of_class_or_neighbour(self._class) & ~counting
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
            elif (near & ignored).any() or labels.in_dont_care(centre):
                continue
            self._scores.append(float(proposals.scores[rank]))
            self._correct.append(correct)

    def pool(self, other: "ScanScores") -> None:
        """Add the matches that `other` has accumulated to this one's."""
        self.objects += other.objects
        self._scores += other._scores
        self._correct += other._correct
        self._ranks += other._ranks
        self._errors += other._errors

    def metrics(self) -> Metrics:
        """Return `recall_at_<n>`, `proposal_ap` and `proposal_error` (metres) over all scans.

        There is a recall, from 0 to 1, for each n in `RECALL_AT`. The recalls and the AP are None
        without any object, and the error is None without any match.
        """
        ranks, total = np.array(self._ranks), self.objects
        metrics: Metrics = {
            f"recall_at_{n}": int((ranks < n).sum()) / total if total else None for n in RECALL_AT
        }
        scores, correct = np.array(self._scores), np.array(self._correct)
        metrics["proposal_ap"] = average_precision(scores, correct, total)
        metrics["proposal_error"] = float(np.mean(self._errors)) if self._errors else None
        return metrics
