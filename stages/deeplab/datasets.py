"""Building the training and validation datasets from the settings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from graphkit import Dataset, Example, InputError, Splits, warn
from graphkit.data import (
    block_length,
    choose_held_out,
    divided,
    mask_classes,
    name_groups,
    sorted_by_masks,
)
from graphkit.formats.checksums import files_checksum
from graphkit.formats.left_out import warn_of_left_out
from graphkit.stages.deeplab import synthetic
from graphkit.stages.deeplab.augmentation import random_window
from graphkit.stages.deeplab.options import ModelOptions, SegmentationData
from graphkit.stages.deeplab.palette import colour_codes, palette
from graphkit.stages.deeplab.readers.classes import VOC
from graphkit.stages.deeplab.readers.layouts import open_layouts
from graphkit.stages.deeplab.readers.matching import MatchedClasses, match_classes
from graphkit.stages.deeplab.readers.pairs import Layout
from graphkit.stages.deeplab.scenes import FileScene, Scene

_HELD_OUT_SHARE = 0.1
_FEWEST_TO_TRAIN_ON = 3
_BY_LABELS, _UNSORTED = "labels", "none"  # the values of `data.split_by`


@dataclass(frozen=True)
class Collection:
    """All scenes of a run, with their classes. `val` is empty if the data has no split."""

    kind: str  # the layout's name, for messages
    train: Sequence[Scene]
    val: Sequence[Scene]
    class_names: tuple[str, ...]
    palette: np.ndarray
    matched: MatchedClasses | None  # None for synthetic data
    options: SegmentationData

    def split(self) -> tuple[Sequence[Scene], Sequence[Scene]]:
        """Return the training and the validation scenes.

        Data without a split of its own has a tenth held out. If there are too few scenes for that,
        the validation part is empty.
        """
        if self.val or len(self.train) <= _FEWEST_TO_TRAIN_ON:
            return self.train, self.val
        settings = self.split_settings()
        held = choose_held_out(
            len(self.train),
            settings["data.split_block"],
            _HELD_OUT_SHARE,
            classes=self._classes if settings["data.split_by"] == _BY_LABELS else None,
            groups=name_groups(files_of(self.train), longest=round(1 / _HELD_OUT_SHARE) - 1),
            nearest=True,
        )
        return divided(self.train, held)

    def split_settings(self) -> dict[str, Any]:
        """Return the settings by which scenes are held out, by dotted key; {} if none need be."""
        if self.val:
            return {}
        block = self.options.split_block or block_length(len(self.train), _HELD_OUT_SHARE)
        if (by := self.options.split_by) not in (None, _BY_LABELS, _UNSORTED):
            raise InputError(f"data.split_by is '{by}'. Give {_BY_LABELS} or {_UNSORTED}.")
        if by is None and block != "tail":
            can_share = len(self.train) * _HELD_OUT_SHARE >= 1
            by = _BY_LABELS if can_share and sorted_by_masks(self._classes) else _UNSORTED
        return {"data.split_block": block, "data.split_by": by}

    @cached_property
    def _classes(self) -> np.ndarray:
        """The class [N] by which each of the `train` scenes is split."""

        def shown(index: int) -> list[int]:
            scene = self.train[index]
            with suppress(InputError):  # checking the data reports it
                if isinstance(scene, FileScene):
                    labels = np.unique(scene.decoder.labels(scene.pair))
                    return labels[labels >= 0].tolist()
            return []

        return mask_classes(len(self.train), shown)


def files_of(scenes: Sequence[Scene]) -> list[Path]:
    """Return the image file of each scene. Synthetic scenes have none, and are skipped."""
    return [scene.pair.image for scene in scenes if isinstance(scene, FileScene)]


class Examples(Dataset):
    """A dataset of scenes: `example` gives a random training crop, and `whole` the full image."""

    def __init__(
        self,
        collection: Collection,
        scenes: Sequence[Scene],
        options: SegmentationData,
        superpixel_size: int | None,
        training_scenes: Sequence[Scene] = (),
    ) -> None:
        self.collection, self.scenes = collection, scenes
        self.class_names = collection.class_names
        self.palette = collection.palette
        self.renumbered = collection.matched and collection.matched.renumbered
        #: The scenes from which evaluation computes its baseline.
        self.training_scenes = training_scenes
        self.description = f"{collection.kind}, {len(scenes)} images"
        self._options = options
        self._superpixel_size = superpixel_size

    def __len__(self) -> int:
        return len(self.scenes)

    def name(self, index: int) -> str:
        return self.scenes[index].name

    def content_checksum(self) -> int:
        """Return a checksum of the image and label files.

        Synthetic scenes add nothing, because the settings alone determine them.
        """
        pairs = [scene.pair for scene in self.scenes if isinstance(scene, FileScene)]
        labels = list(dict.fromkeys(pair.labels for pair in pairs))  # COCO has one file for all
        return files_checksum(labels, files_checksum([pair.image for pair in pairs]))

    def whole(self, index: int) -> dict[str, np.ndarray]:
        """Return an example at its full size, without augmentation.

        It has `images` [H, W, 3] uint8 RGB, `labels` [H, W] int32 with -1 for ignored pixels, and
        `superpixels` [H, W] int32 if the model takes them.
        """
        scene = self.scenes[index]
        image, labels = scene.load()
        arrays = {"images": image, "labels": labels}
        if self._superpixel_size:
            arrays["superpixels"] = scene.superpixels(image, self._superpixel_size)
        return arrays

    def example(self, index: int, rng: np.random.Generator) -> Example:
        arrays = self.whole(index)
        return random_window(arrays["labels"], self._options, rng).cut(arrays)


def default_classes(options: SegmentationData) -> int:
    """Return the class count to use when neither the settings nor the data give one."""
    return len(VOC.listed if options.paths else synthetic.CLASS_NAMES)


def open_collection(options: SegmentationData, model: ModelOptions) -> Collection:
    """List the scenes that `options` names, or synthetic ones if it names no training data.

    The classes' count, names and colours come from `model` where it sets them, or else the data.
    """
    layouts, val_layouts = (open_layouts(p, options) for p in (options.paths, options.val_paths))
    if options.listing == "shallow":
        layouts, val_layouts = ([*map(_without_nested, some)] for some in (layouts, val_layouts))
    if not layouts:
        return _synthetic(options, model, val_layouts)
    matched = match_classes(layouts + val_layouts, model, options)
    parts = _scenes(layouts + val_layouts, matched, options)
    own, given = parts[: len(layouts)], parts[len(layouts) :]
    colours = model.class_colours or colour_codes(matched.names, matched.colours)
    return Collection(
        " + ".join(dict.fromkeys(layout.kind for layout in layouts)),
        [scene for train, _ in own for scene in train],
        [scene for train, val in given or own for scene in val or (train if given else ())],
        all_names(matched.names, matched.count),
        palette(colours),
        matched,
        options,
    )


def _without_nested(layout: Layout) -> Layout:
    """Return `layout` without the pairs from subfolders, and warn of those."""
    nested = [pair.image for pair in (*layout.train, *layout.val) if pair.is_nested]
    warn_of_left_out(layout.root, nested, "picture", "data.listing=shallow reads no subfolders.")
    train, val = ([p for p in pairs if not p.is_nested] for pairs in (layout.train, layout.val))
    return replace(layout, train=train, val=val)


def known_names(config: Mapping[str, Any] | None, count: int) -> tuple[str, ...]:
    """Return the names of a model's `count` classes from its dumped `config`, or () if unknown.

    Weights without a config (None) are taken to be the original's, whose 21 classes are VOC's.

    `config` is the run's whole config as nested dicts; `model.class_names` and `data.paths` are
    read from it.
    """
    if config is None:
        return VOC.names if count == len(VOC.names) else ()
    names = config.get("model", {}).get("class_names")
    is_synthetic = not config.get("data", {}).get("paths")
    return all_names(names or synthetic.CLASS_NAMES, count) if names or is_synthetic else ()


def all_names(known: Sequence[str], count: int) -> tuple[str, ...]:
    """Return exactly `count` class names: those `known`, then "class N" for the rest."""
    return (*known, *(f"class {index}" for index in range(len(known), count)))[:count]


def _synthetic(
    options: SegmentationData, model: ModelOptions, val_layouts: Sequence[Layout]
) -> Collection:
    """Return synthetic training scenes, validated on `val_layouts` or else on synthetic ones."""
    names = model.class_names or synthetic.CLASS_NAMES
    count = model.classes or len(names)

    def generated(split: str) -> list[Scene]:
        numbers = range(synthetic.SCENE_COUNTS[split])
        return [synthetic.SyntheticScene(split, n, options.crop, count) for n in numbers]

    val, matched = generated("val"), None
    if val_layouts:
        matched = match_classes(val_layouts, model.model_copy(update={"classes": count}), options)
        val = [
            scene for both in _scenes(val_layouts, matched, options) for scene in both[1] or both[0]
        ]
    colours = palette(model.class_colours)
    return Collection(
        "synthetic scenes",
        generated("train"),
        val,
        all_names(names, count),
        colours,
        matched,
        options,
    )


def _scenes(
    layouts: Sequence[Layout], matched: MatchedClasses, options: SegmentationData
) -> list[list[list[Scene]]]:
    """Return [training scenes, validation scenes] for each layout, and warn of `matched.notes`."""
    for note in matched.notes:
        warn(note)
    return [
        [
            [FileScene(pair, layout.root, decoder, options) for pair in pairs]
            for pairs in (layout.train, layout.val)
        ]
        for layout, decoder in zip(layouts, matched.decoders, strict=True)
    ]


def training_splits(
    collection: Collection, options: SegmentationData, superpixel_size: int | None
) -> Splits[Examples]:
    """Return the training and validation datasets, with a warning if the latter must be None.

    `superpixel_size` is the rough side, in pixels, of superpixels that have to be computed. With
    None, the examples have no superpixels.
    """
    train, val = collection.split()
    examples = Examples(collection, train, options, superpixel_size)
    if not val:
        warn(f"{len(train)} images are too few to hold any out. Give --val-data to validate.")
        return Splits(examples)
    return Splits(examples, Examples(collection, val, options, superpixel_size, train))
