"""`check-data` for segmentation."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from graphkit import DataReport, InputError
from graphkit.data import spread
from graphkit.errors import name_some
from graphkit.stages.deeplab.datasets import Collection
from graphkit.stages.deeplab.layouts import SUPERPIXEL_FOLDER
from graphkit.stages.deeplab.palette import PALETTE, overlay
from graphkit.stages.deeplab.scenes import FileScene, Scene

_QUICK_SCENES = 8  # of each split
_SYNTHETIC_SCENES = 64
_PREVIEWS = 4
_MOST_PROBLEMS = 20


@dataclass
class _Survey:
    """What was seen in the readable scenes of one split."""

    pixels: np.ndarray  # per class, then the ignored ones
    sizes: set[tuple[int, int]] = field(default_factory=set)
    digests: dict[bytes, str] = field(default_factory=dict)
    unlabelled: list[str] = field(default_factory=list)


def check_collection(
    collection: Collection, superpixel_size: int | None, quick: bool
) -> DataReport:
    """Read every scene, or with `quick` a few. Either way, every file must exist."""
    report = DataReport()
    names = collection.class_names
    train, val = collection.split()
    report.facts |= {
        "layout": collection.kind,
        "training images": len(train),
        "validation images": len(val),
        "classes": len(names),
    }
    seen, held_out = (
        _survey(split, scenes, len(names), superpixel_size, quick, report)
        for split, scenes in (("train", train), ("val", val))
    )
    if len(report.problems) > _MOST_PROBLEMS:
        rest = len(report.problems) - _MOST_PROBLEMS
        report.problems[_MOST_PROBLEMS:] = [f"{rest} more examples have problems."]

    trained_on = {scene.name for scene in train}
    shared = [scene.name for scene in val if scene.name in trained_on]
    shared += [name for digest, name in held_out.digests.items() if digest in seen.digests]
    if shared:
        report.warnings.append(
            f"Validation images also occur in training: {name_some(dict.fromkeys(shared), 3)}. "
            "Remove them from one side, or the scores will flatter."
        )
    if unlabelled := seen.unlabelled + held_out.unlabelled:
        report.warnings.append(
            f"Every pixel is ignored in {name_some(unlabelled, 3)}. Check data.ignore_label."
        )
    if not quick and seen.sizes:
        _describe(seen, held_out, names, report)
    return report


def _survey(
    split: str,
    scenes: Sequence[Scene],
    classes: int,
    superpixel_size: int | None,
    quick: bool,
    report: DataReport,
) -> _Survey:
    survey = _Survey(np.zeros(classes + 1, np.int64))
    on_disk = all(isinstance(scene, FileScene) for scene in scenes)
    most = _QUICK_SCENES if quick else None if on_disk else _SYNTHETIC_SCENES
    chosen = set(spread(len(scenes), most)) | {i for i, s in enumerate(scenes) if _is_missing(s)}
    previewed = [] if quick else spread(min(len(scenes), most or len(scenes)), _PREVIEWS)
    for place, index in enumerate(sorted(chosen)):
        scene = scenes[index]
        try:
            image, labels = scene.load()
            # Stored maps are all read; one computed map shows that SLIC is installed.
            if superpixel_size and (place == 0 or _has_stored_superpixels(scene)):
                scene.superpixels(image, superpixel_size)
        except InputError as error:
            report.problems.append(str(error))
            continue
        survey.pixels += np.bincount(labels.ravel() % (classes + 1), minlength=classes + 1)
        survey.sizes.add(labels.shape)
        survey.digests[hashlib.blake2b(image.tobytes(), digest_size=16).digest()] = scene.name
        if labels.max() < 0:
            survey.unlabelled.append(scene.name)
        if place in previewed:
            panels = [image, PALETTE[labels], overlay(image, labels)]
            report.previews[f"{split}_{index}"] = np.concatenate(panels, 1)
    return survey


def _is_missing(scene: Scene) -> bool:
    """Only a list can name a file that is not there."""
    if not isinstance(scene, FileScene) or scene.pair.origin is None:
        return False
    return not (scene.pair.image.is_file() and scene.pair.labels.is_file())


def _has_stored_superpixels(scene: Scene) -> bool:
    return isinstance(scene, FileScene) and (scene.root / SUPERPIXEL_FOLDER).is_dir()


def _describe(seen: _Survey, held_out: _Survey, names: Sequence[str], report: DataReport) -> None:
    sizes = sorted(seen.sizes | held_out.sizes, key=np.prod)
    report.facts["image size"] = " to ".join(
        dict.fromkeys(f"{height}x{width}" for height, width in (sizes[0], sizes[-1]))
    )
    shares = (seen.pixels / seen.pixels.sum()).round(5).tolist()
    report.facts["share of training pixels"] = dict(zip(names, shares[:-1], strict=True))
    report.facts["share ignored"] = shares[-1]
    absent = [name for name, count in zip(names, seen.pixels[:-1], strict=True) if not count]
    if len(absent) >= len(names) - 1:
        report.warnings.append(
            "The training labels hold fewer than two classes. If masks are black and white, save "
            "them as 0 and 1: by default, 255 is the ignored value."
        )
    elif absent:
        report.warnings.append(
            f"No training pixel has the class {name_some(absent)}. "
            "Add examples, or set model.classes to the number in use."
        )
