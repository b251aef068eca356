"""From the settings to the training and validation examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphkit import Dataset, Example, InputError, Splits, warn
from graphkit.data import hold_out
from graphkit.stages.deeplab import synthetic
from graphkit.stages.deeplab.augmentation import random_window
from graphkit.stages.deeplab.layouts import VOC_CLASSES, Layout, Pair, open_layout
from graphkit.stages.deeplab.options import MAX_CLASSES, SegmentationData
from graphkit.stages.deeplab.scenes import FileScene, Scene

_HELD_OUT_SHARE = 0.1
_FEWEST_TO_TRAIN_ON = 3


@dataclass(frozen=True)
class Collection:
    """Everything that the settings name. `val` is empty where the data has no split."""

    kind: str
    train: Sequence[Scene]
    val: Sequence[Scene]
    class_names: tuple[str, ...]

    def split(self) -> tuple[Sequence[Scene], Sequence[Scene]]:
        """The data's own split, or else with a tail held out, if there is enough for one."""
        if self.val:
            return self.train, self.val
        return hold_out(self.train, _HELD_OUT_SHARE, nearest=True, fewest_kept=_FEWEST_TO_TRAIN_ON)


class Examples(Dataset):
    """Random crops for training; `whole` gives an example as evaluation takes it."""

    def __init__(
        self,
        collection: Collection,
        scenes: Sequence[Scene],
        options: SegmentationData,
        superpixel_size: int | None,
        training_scenes: Sequence[Scene] = (),
    ) -> None:
        self.scenes = scenes
        self.class_names = collection.class_names
        #: What a baseline may learn from.
        self.training_scenes = training_scenes
        self.description = f"{collection.kind}, {len(scenes)} images"
        self._options = options
        self._superpixel_size = superpixel_size

    def __len__(self) -> int:
        return len(self.scenes)

    def name(self, index: int) -> str:
        return self.scenes[index].name

    def whole(self, index: int) -> dict[str, np.ndarray]:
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
    """The class count when neither the settings nor the data give one."""
    return len(VOC_CLASSES if options.paths else synthetic.CLASS_NAMES)


def open_collection(options: SegmentationData, classes: int | None) -> Collection:
    """List the data. Without `classes`, the data decides how many there are."""
    layouts = [open_layout(path, options.root) for path in options.paths]
    val_layouts = [open_layout(path, options.root) for path in options.val_paths]
    names = _class_names(layouts + val_layouts) if layouts else synthetic.CLASS_NAMES
    count = classes or len(names) or default_classes(options)
    if count > MAX_CLASSES:
        raise InputError(f"{options.paths[0]} names {count} classes; the limit is {MAX_CLASSES}.")

    def files(layout: Layout, pairs: Sequence[Pair]) -> list[Scene]:
        ignored = layout.ignore_label if options.ignore_label is None else options.ignore_label
        return [FileScene(pair, layout.root, count, ignored) for pair in pairs]

    def generated(split: str) -> list[Scene]:
        numbers = range(synthetic.SCENE_COUNTS[split])
        return [synthetic.SyntheticScene(split, n, options.crop, count) for n in numbers]

    if layouts:
        kind = " + ".join(dict.fromkeys(layout.kind for layout in layouts))
        train = [scene for layout in layouts for scene in files(layout, layout.train)]
        val = [scene for layout in layouts for scene in files(layout, layout.val)]
    else:
        kind, train, val = "synthetic scenes", generated("train"), generated("val")
    if val_layouts:
        val = [scene for x in val_layouts for scene in files(x, x.val or x.train)]
    numbered = tuple(f"class {index}" for index in range(len(names), count))
    return Collection(kind, train, val, (names + numbered)[:count])


def training_splits(
    collection: Collection, options: SegmentationData, superpixel_size: int | None
) -> Splits[Examples]:
    train, val = collection.split()
    examples = Examples(collection, train, options, superpixel_size)
    if not val:
        warn(f"{len(train)} images are too few to hold any out. Give --val-data to validate.")
        return Splits(examples)
    return Splits(examples, Examples(collection, val, options, superpixel_size, train))


def _class_names(layouts: Sequence[Layout]) -> tuple[str, ...]:
    named = [layout for layout in layouts if layout.class_names]
    for layout in named[1:]:
        if layout.class_names != named[0].class_names:
            raise InputError(
                f"{named[0].root} and {layout.root} have different classes. "
                "Use them apart, or give both the same classes.txt."
            )
    return named[0].class_names if named else ()
