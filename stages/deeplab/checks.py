"""`check-data` for segmentation."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphkit import DataReport, InputError
from graphkit.data import spread
from graphkit.errors import name_some
from graphkit.formats.images import exif_turn
from graphkit.stages.deeplab.datasets import Collection
from graphkit.stages.deeplab.scenes import SUPERPIXEL_FOLDER, FileScene, Scene

#: Of each split, the quick check reads this many scenes, and then on up to so many or their pixels.
_FEWEST_SCENES, _MOST_SCENES, _MOST_PIXELS = 8, 500, 40_000_000
_SYNTHETIC_SCENES = 64
_PREVIEWS = 4
_CLEARLY_BETTER = 1.5


@dataclass
class _Survey:
    """What was seen in the readable scenes of one split."""

    pixels: np.ndarray  # per class, then the ignored ones
    sizes: set[tuple[int, int]] = field(default_factory=set)
    digests: dict[bytes, str] = field(default_factory=dict)
    unlabelled: list[str] = field(default_factory=list)
    #: The messages of each cause.
    faults: dict[str, list[str]] = field(default_factory=dict)
    turned: list[str] = field(default_factory=list)
    #: Of turned images: the contrast along the labels' borders as they are, and the other way up.
    contrast: np.ndarray = field(default_factory=lambda: np.zeros(2))


def check_collection(
    collection: Collection, superpixel_size: int | None, quick: bool
) -> DataReport:
    """Read every scene, or with `quick` as many as take a moment. Every file must exist."""
    report = DataReport()
    if collection.matched and any(coding.black_and_white for coding in collection.matched.codings):
        _note_reading(report, "In black and white masks, white is the second class, not ignored.")
    names = collection.class_names
    train, val = collection.split()
    report.facts |= {
        "layout": collection.kind,
        "training images": len(train),
        "validation images": len(val),
        "classes": len(names),
    }
    seen, held_out = (
        _survey(split, scenes, collection, superpixel_size, quick, report)
        for split, scenes in (("train", train), ("val", val))
    )
    for cause in seen.faults | held_out.faults:
        first, *rest = seen.faults.get(cause, []) + held_out.faults.get(cause, [])
        report.problems.append(
            first + f" {len(rest)} more examples have the same fault." * bool(rest)
        )
    if not seen.faults and np.count_nonzero(seen.pixels[:-1]) < 2:
        report.problems.append(
            f"The training labels, from {train[0].name} on, hold fewer than two classes besides "
            "the ignored value. If that value marks a class, give it in classes.txt, "
            "as in '255 weed'."
        )
    _check_turns(seen.turned + held_out.turned, seen.contrast + held_out.contrast, report)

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
    collection: Collection,
    superpixel_size: int | None,
    quick: bool,
    report: DataReport,
) -> _Survey:
    classes = len(collection.class_names)
    survey = _Survey(np.zeros(classes + 1, np.int64))
    on_disk = all(isinstance(scene, FileScene) for scene in scenes)
    most = None if on_disk else _FEWEST_SCENES if quick else _SYNTHETIC_SCENES
    first = [
        *(i for i, s in enumerate(scenes) if _is_missing(s)),
        *spread(len(scenes), _FEWEST_SCENES),
    ]
    previewed = [] if quick else spread(len(scenes), _PREVIEWS)
    order = dict.fromkeys(
        [*first, *spread(len(scenes), most or _MOST_SCENES), *spread(len(scenes), most)]
    )
    for place, index in enumerate(order):
        has_seen_enough = place >= _MOST_SCENES or survey.pixels.sum() > _MOST_PIXELS
        # One class alone is a fault, but the others may only be rare.
        is_settled = split != "train" or survey.faults or np.count_nonzero(survey.pixels[:-1]) > 1
        if quick and place >= len(first) and has_seen_enough and is_settled:
            break
        scene = scenes[index]
        try:
            image, labels = scene.load()
            # Stored maps are all read; one computed map shows that SLIC is installed.
            if superpixel_size and (place == 0 or _has_stored_superpixels(scene)):
                scene.superpixels(image, superpixel_size)
        except InputError as error:
            survey.faults.setdefault(_cause(str(error), scene), []).append(str(error))
            continue
        survey.pixels += np.bincount(labels.ravel() % (classes + 1), minlength=classes + 1)
        survey.sizes.add(labels.shape)
        survey.digests[hashlib.blake2b(image.tobytes(), digest_size=16).digest()] = scene.name
        if labels.max() < 0:
            survey.unlabelled.append(scene.name)
        if isinstance(scene, FileScene) and exif_turn(scene.pair.image):
            survey.turned.append(scene.name)
            other = replace(scene, masks_as_stored=not scene.masks_as_stored).load()[1]
            if not np.array_equal(labels, other):
                survey.contrast += [_border_contrast(image, each) for each in (labels, other)]
        if index in previewed:
            painted = collection.palette[labels]
            report.previews[f"{split}_{index}"] = np.hstack(
                [image, painted, image // 2 + painted // 2]
            )
    return survey


def _cause(message: str, scene: Scene) -> str:
    """A message without what differs from file to file."""
    for file in (scene.pair.image, scene.pair.labels) if isinstance(scene, FileScene) else ():
        message = message.replace(str(file), "").replace(f"{file.stem}_sp.", "")
    return re.sub(r"[0-9]+(?: more)?|,|\band\b|\s", "", message)


def _border_contrast(image: np.ndarray, labels: np.ndarray) -> float:
    step = max(labels.shape) // 100 + 1
    pixels, labels = image[::step, ::step].astype(np.float32), labels[::step, ::step]
    changes = [
        np.abs(np.diff(pixels, axis=axis))[np.diff(labels, axis=axis) != 0] for axis in (0, 1)
    ]
    return float(np.concatenate(changes).sum() / max(sum(map(len, changes)), 1))


def _check_turns(turned: Sequence[str], contrast: np.ndarray, report: DataReport) -> None:
    if contrast[1] > _CLEARLY_BETTER * contrast[0]:
        report.problems.append(
            f"{name_some(turned, 2)} has an EXIF turn, and its mask fits the picture far better "
            "the other way up. Change data.masks_as_stored: "
            "true is for masks made without the turn."
        )
    elif turned:
        _note_reading(report, f"Images with an EXIF turn are read upright, such as {turned[0]}.")


def _note_reading(report: DataReport, sentence: str) -> None:
    """Add to the fact that says where the files are not used as they are stored."""
    report.facts["read as"] = f"{report.facts.get('read as', '')} {sentence}".strip()


def _is_missing(scene: Scene) -> bool:
    """A folder's listing has only files that are there."""
    if not isinstance(scene, FileScene) or not (scene.pair.origin or scene.pair.draw):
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
    if 0 < len(absent) < len(names) - 1:
        report.warnings.append(
            f"No training pixel has the class {name_some(absent)}. "
            "Add examples, or set model.classes to the number in use."
        )
