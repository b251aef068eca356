"""Pixel accuracy and intersection over union, from one confusion matrix for the whole set."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphkit import Arrays, Breakdown, Evaluation, InputError
from graphkit.data import spread
from graphkit.errors import name_some
from graphkit.formats.tables import Table
from graphkit.geometry import resize_nearest
from graphkit.stages.deeplab.datasets import Examples
from graphkit.stages.deeplab.overlays import Painter
from graphkit.stages.deeplab.scenes import Scene

#: Maps one example's `images` (and `superpixels`) to `labels`, and perhaps `labels_before_crf`.
Segmenter = Callable[[Arrays], Arrays]

_PREVIEWS = 4
_PRIOR_SCENES = 64
_PRIOR_GRID = (120, 120)


def confusion(truth: np.ndarray, prediction: np.ndarray, classes: int) -> np.ndarray:
    """Return the confusion matrix [classes, classes] in pixels, with a row for each true class.

    `truth` and `prediction` are labels of one shape. Pixels with a negative truth are left out.
    """
    kept = truth >= 0
    cells = truth[kept].astype(np.int64) * classes + prediction[kept]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def scores(counts: np.ndarray, names: Sequence[str]) -> dict[str, float | None]:
    """Return `miou`, `pixel_accuracy` and each `iou/<name>` of the confusion matrix `counts`.

    `counts` [classes, classes] is indexed by true and then predicted class, in the order of
    `names`. Scores are fractions from 0 to 1. A class that is neither true nor predicted anywhere
    has an IoU of None, and is left out of the mean. Without any pixel, every score is None.
    """
    hits = np.diag(counts)
    unions = counts.sum(0) + counts.sum(1) - hits
    ious = [float(hit / union) if union else None for hit, union in zip(hits, unions, strict=True)]
    defined = [iou for iou in ious if iou is not None]
    return {
        "miou": float(np.mean(defined)) if defined else None,
        "pixel_accuracy": float(hits.sum() / counts.sum()) if defined else None,
        **{f"iou/{name}": iou for name, iou in zip(names, ious, strict=True)},
    }


def position_prior(scenes: Sequence[Scene], classes: int) -> np.ndarray:
    """Return the commonest class at each position, [120, 120], over up to 64 of the `scenes`.

    `classes` is the number of classes. Each scene's labels are first resized to that grid.
    """
    votes = np.zeros((*_PRIOR_GRID, classes), np.int32)
    for index in spread(len(scenes), _PRIOR_SCENES):
        labels = resize_nearest(scenes[index].load()[1], _PRIOR_GRID)
        votes += labels[..., None] == np.arange(classes)
    return votes.argmax(2)


def evaluate(
    segment: Segmenter, data: Examples, indices: Sequence[int], protocol: str
) -> Evaluation:
    """Score `segment` on the whole images at `indices` in `data`, and a baseline.

    `protocol` is a sentence on how the model predicts, which opens the evaluation's description.

    `segment` takes one example's `images` [H, W, 3] uint8 RGB and any `superpixels` [H, W]. It
    returns `labels` [H, W], and may add `labels_before_crf`.
    """
    classes = len(data.class_names)
    prior = position_prior(data.training_scenes, classes) if data.training_scenes else None
    counts: dict[str, np.ndarray] = {}
    previews: list[Arrays] = []
    painter = Painter(data.class_names, data.palette)
    images = Breakdown("image", "miou", higher_is_better=True)
    shown = {indices[place] for place in spread(len(indices), _PREVIEWS)}
    for index in indices:
        example = data.whole(index)
        truth = example.pop("labels")
        predictions = dict(segment(example))
        draw = partial(painter.row, example["images"], truth, predictions)
        if index in shown:
            previews.append(draw())
        if prior is not None:
            predictions["prior"] = resize_nearest(prior, truth.shape)
        own = {name: confusion(truth, labels, classes) for name, labels in predictions.items()}
        counts = {name: counts.get(name, 0) + own[name] for name in own}
        images.add(data.name(index), scores(own["labels"], data.class_names), draw)

    metrics = scores(counts["labels"], data.class_names)
    if data.renumbered:
        _require_renumbered(counts["labels"], data.class_names, *data.renumbered)
    if "labels_before_crf" in counts:
        before = scores(counts["labels_before_crf"], data.class_names)
        headline = ("miou", "pixel_accuracy")
        metrics = {
            **{key: metrics[key] for key in headline},
            **{f"{key}_before_crf": before[key] for key in headline},
            **metrics,
        }
    if prior is None:
        totals = counts["labels"].sum(1)
        counts["prior"] = np.outer(totals, np.arange(classes) == totals.argmax())
        baseline = "the commonest class everywhere"
    else:
        baseline = "the class that is commonest at each position in the training labels"
    protocol = (
        f"{protocol} One confusion matrix is pooled over {len(indices)} whole images. "
        f"The baseline predicts {baseline}."
    )
    baseline_scores, tables = (
        scores(counts["prior"], data.class_names),
        _tables(counts["labels"], data.class_names),
    )
    units = dict.fromkeys([*metrics, "precision", "recall", "iou"], "fraction")
    units["Confusion matrix"] = "pixels"
    return Evaluation(metrics, baseline_scores, protocol, previews, images, tables, units=units)


def _require_renumbered(
    counts: np.ndarray, names: Sequence[str], source: object, order: list[int]
) -> None:
    """Raise InputError if the masks seem to use the model's class numbers, not their list's.

    That happens when the class list `source` is reordered and its masks are not. `counts` is the
    confusion matrix with classes matched by name, and `order[i]` is the model's number for the
    list's i-th class.

    `names` are the model's classes. `source` is only printed in the message.
    """
    by_name, by_number = (scores(c, names)["miou"] or 0 for c in (counts, counts[order]))
    if by_number > 1.5 * by_name + 0.1:
        raise InputError(
            f"{source} lists the classes in another order than the model's, but its masks seem "
            f"to have the model's numbers: the mIoU is {by_name:.2f} by name and "
            f"{by_number:.2f} by number. Restore the order {name_some(names, 8)}."
        )


def _tables(counts: np.ndarray, names: Sequence[str]) -> list[Table]:
    """Return the table of per-class scores and the table of the confusion matrix `counts`.

    `counts` [classes, classes] is indexed by true and then predicted class, in the order of
    `names`.
    """

    def share(part: int, whole: int) -> float | None:
        return part / whole if whole else None

    columns = (np.diag(counts).tolist(), counts.sum(0).tolist(), counts.sum(1).tolist())
    classes = [
        [
            name,
            share(hits, predicted),
            share(hits, true),
            share(hits, predicted + true - hits),
            true,
            predicted,
        ]
        for name, hits, predicted, true in zip(names, *columns, strict=True)
    ]
    heading = ["class", "precision", "recall", "iou", "true pixels", "predicted pixels"]
    rows = [[name, *row] for name, row in zip(names, counts.tolist(), strict=True)]
    return [
        Table("Per class", heading, classes),
        Table("Confusion matrix", ["true \\ predicted", *names], rows),
    ]
