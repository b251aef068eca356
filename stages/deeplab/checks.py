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

#: The quick check reads at least the fewest scenes of a split, and stops at either upper limit.
_FEWEST_SCENES, _MOST_SCENES, _MOST_PIXELS = 8, 500, 40_000_000
_SYNTHETIC_SCENES = 64
_PREVIEWS = 4
_CLEARLY_BETTER = 1.5


@dataclass
class _Survey:
    """Statistics and errors gathered from the scenes of one split."""

    pixels: np.ndarray  # the count for each class, and last that of ignored pixels
    sizes: set[tuple[int, int]] = field(default_factory=set)
    digests: dict[bytes, str] = field(default_factory=dict)
    unlabelled: list[str] = field(default_factory=list)
    #: Error messages, grouped by their cause.
    faults: dict[str, list[str]] = field(default_factory=dict)
    rotated: list[str] = field(default_factory=list)
    #: Summed over EXIF-rotated images: the contrast along label boundaries with the current
    #: `masks_as_stored`, and with its opposite.
    contrast: np.ndarray = field(default_factory=lambda: np.zeros(2))


def check_collection(
    collection: Collection, superpixel_size: int | None, quick: bool
) -> DataReport:
    """Read the scenes of both splits, and report their problems, warnings and statistics.

    `quick` reads only a sample of each split, but still requires every file to exist.
    `superpixel_size` is None if the model takes no superpixels.
    """
    report = DataReport()
    if collection.matched and any(
        decoder.black_and_white for decoder in collection.matched.decoders
    ):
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
        if rest:
            first += f" {len(rest)} more examples have the same fault."
        report.problems.append(first)
    if not seen.faults and np.count_nonzero(seen.pixels[:-1]) < 2:
        report.problems.append(
            f"The training labels, from {train[0].name} on, hold fewer than two classes besides "
            "the ignored value. If that value marks a class, give it in classes.txt, "
            "as in '255 weed'."
        )
    _check_rotations(seen.rotated + held_out.rotated, seen.contrast + held_out.contrast, report)

    trained_on = {scene.name for scene in train}
    shared = [scene.name for scene in val if scene.name in trained_on]
    shared += [name for digest, name in held_out.digests.items() if digest in seen.digests]
    if shared:
        report.warnings.append(
            f"Validation images also occur in training: {name_some(dict.fromkeys(shared), 3)}. "
            "Remove them from one side, or validation scores will be too high."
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
    """Read the `scenes` of the split "train" or "val", and return their statistics and errors.

    `quick` reads only a sample. Otherwise a few previews are also added to `report`.
    `superpixel_size` is a superpixel's rough side in pixels, or None to check no superpixels.
    """
    classes = len(collection.class_names)
    survey = _Survey(np.zeros(classes + 1, np.int64))
    on_disk = all(isinstance(scene, FileScene) for scene in scenes)
    most = None
    if not on_disk:
        most = _FEWEST_SCENES if quick else _SYNTHETIC_SCENES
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
        # Labels of one class are an error, so read on in case the other classes are just rare.
        is_settled = split != "train" or survey.faults or np.count_nonzero(survey.pixels[:-1]) > 1
        if quick and place >= len(first) and has_seen_enough and is_settled:
            break
        scene = scenes[index]
        try:
            image, labels = scene.load()
            # Read all stored superpixels, but compute only one map, to see that SLIC is installed.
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
            survey.rotated.append(scene.name)
            opposite = {"masks_as_stored": not scene.options.masks_as_stored}
            other = replace(scene, options=scene.options.model_copy(update=opposite)).load()[1]
            if not np.array_equal(labels, other):
                survey.contrast += [_border_contrast(image, each) for each in (labels, other)]
        if index in previewed:
            painted = collection.palette[labels]
            report.previews[f"{split}_{index}"] = np.hstack(
                [image, painted, image // 2 + painted // 2]
            )
    return survey


def _cause(message: str, scene: Scene) -> str:
    """Return a key that groups errors of one kind: `message` without its paths and numbers."""
    for file in (scene.pair.image, scene.pair.labels) if isinstance(scene, FileScene) else ():
        message = message.replace(str(file), "").replace(f"{file.stem}_sp.", "")
    return re.sub(r"[0-9]+(?: more)?|,|\band\b|\s", "", message)


def _border_contrast(image: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean colour difference across the boundaries of `labels` [H, W] in `image`.

    It is higher when the labels line up with the image [H, W, 3], and 0 if there is no boundary.
    """
    step = max(labels.shape) // 100 + 1
    pixels, labels = image[::step, ::step].astype(np.float32), labels[::step, ::step]
    changes = [
        np.abs(np.diff(pixels, axis=axis))[np.diff(labels, axis=axis) != 0] for axis in (0, 1)
    ]
    return float(np.concatenate(changes).sum() / max(sum(map(len, changes)), 1))


def _check_rotations(rotated: Sequence[str], contrast: np.ndarray, report: DataReport) -> None:
    """Report a problem if masks are misaligned with their EXIF-rotated images, or else a note.

    `rotated` names those images. `contrast` holds their summed `_border_contrast` with the current
    `data.masks_as_stored`, and then with the opposite setting.
    """
    if contrast[1] > _CLEARLY_BETTER * contrast[0]:
        report.problems.append(
            f"{name_some(rotated, 2)} has an EXIF rotation, and its mask fits the image far better "
            "in the other orientation. Change data.masks_as_stored: "
            "true is for masks that were drawn on the unrotated image."
        )
    elif rotated:
        _note_reading(report, f"EXIF-rotated images are read upright, such as {rotated[0]}.")


def _note_reading(report: DataReport, sentence: str) -> None:
    """Append `sentence` to the report's fact "read as", which says how files are adjusted."""
    report.facts["read as"] = f"{report.facts.get('read as', '')} {sentence}".strip()


def _is_missing(scene: Scene) -> bool:
    """Return whether a scene's image or label file does not exist.

    Only scenes named in a list or JSON file are tested, because the others were found on disk.
    """
    if not isinstance(scene, FileScene) or not (scene.pair.origin or scene.pair.draw):
        return False
    return not (scene.pair.image.is_file() and scene.pair.labels.is_file())


def _has_stored_superpixels(scene: Scene) -> bool:
    return isinstance(scene, FileScene) and (scene.root / SUPERPIXEL_FOLDER).is_dir()


def _describe(seen: _Survey, held_out: _Survey, names: Sequence[str], report: DataReport) -> None:
    """Add image sizes and class shares to `report`, and warn of classes without a training pixel.

    `seen` is the survey of the training split, and `held_out` that of the validation split. `names`
    are the class names, in the order of their numbers.
    """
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
