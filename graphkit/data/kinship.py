"""Which examples belong together: the classes and groups that `choose_held_out` takes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from graphkit.data.dataset import spread

#: The value of `data.split_by` for data that is split without regard to classes.
NO_CLASSES = "none"

_MASKS_READ = 128
_TOLERANCE = 0.4  # of a class's due share of validation
_FEWEST_TO_SHARE = 3  # examples that a class needs before both sides are expected to have it
_NUMBER = re.compile(r"([0-9]+)")
_EXPORT_SUFFIX = re.compile(r"\.rf\.[0-9a-f]+$")  # what Roboflow adds to each name


def lie_in_runs(classes: np.ndarray) -> bool:
    """Return whether examples of one class follow each other far more often than by chance.

    `classes` [N] numbers the classes from 0.
    """
    chance = np.square(np.bincount(classes) / len(classes)).sum()
    return len(classes) > 1 and bool(np.mean(classes[1:] == classes[:-1]) > (1 + chance) / 2)


def is_lopsided(classes: np.ndarray, held: np.ndarray, share: float = 0.2) -> bool:
    """Return whether the split `held` [N] is far from holding out `share` of some class.

    `classes` [N] numbers the classes from 0. One that is too small for a share only has to be left
    in training.
    """
    totals = np.bincount(classes)
    in_val, due = np.bincount(classes[held], minlength=len(totals)), share * totals
    is_uneven = (due >= 1) & (np.abs(in_val - due) > _TOLERANCE * due)
    return bool((is_uneven | (in_val == totals) & (totals > 1)).any())


def run_numbers(classes: np.ndarray) -> np.ndarray:
    """Return groups [N] in which consecutive examples of one of `classes` [N] share a number."""
    return np.concatenate([[0], np.cumsum(classes[1:] != classes[:-1])])


def name_groups(files: Sequence[Path], longest: int | np.ndarray) -> np.ndarray:
    """Return groups [N] of the `files` that are frames of one clip, going by their names.

    Those lie in one folder, and their names differ only in numbers. While a group has more files
    than `longest`, one limit or one for each file, it is divided by its next number, as that of
    clip7_001.png is by the 7. A number after the word "frame" comes last.
    """
    limits = np.broadcast_to(longest, len(files))
    alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
    numbers = []
    for index, file in enumerate(files):
        parts = _NUMBER.split(_EXPORT_SUFFIX.sub("", file.stem))
        places = sorted(range(1, len(parts), 2), key=lambda at: _is_frame_word(parts[at - 1]))
        numbers.append([parts[at] for at in places])
        alike[str(file.parent), *parts[::2]].append(index)
    groups, pending = np.empty(len(files), np.int64), [(own, 0) for own in alike.values()]
    while pending:
        members, place = pending.pop()
        if len(members) <= limits[members[0]] or place == len(numbers[members[0]]):
            groups[members] = members[0]
            continue
        by_number = defaultdict(list)
        for index in members:
            by_number[numbers[index][place]].append(index)
        pending += [(own, place + 1) for own in by_number.values()]
    return groups


def _is_frame_word(text: str) -> bool:
    return text.lower().rstrip("_- ").endswith("frame")


def mask_classes(count: int, shown: Callable[[int], Collection[int]]) -> np.ndarray:
    """Return a class [count] for each labelled image: the one of its classes in the fewest images.

    `shown(index)` gives the classes in an image's mask. Only a sample of the masks is read, and an
    image outside it counts like the last one before it that is inside.
    """
    sample = spread(count, _MASKS_READ)
    found = [sorted(shown(index)) for index in sample]
    values, counts = np.unique([value for own in found for value in own], return_counts=True)
    frequency = dict(zip(values.tolist(), counts.tolist(), strict=True))
    common = [[v for v in own if frequency[v] >= _FEWEST_TO_SHARE] for own in found]
    rarest = [min(own, key=frequency.__getitem__, default=-1) for own in common]
    numbered = np.unique(rarest, return_inverse=True)[1]
    return np.repeat(numbered, np.diff([*sample, count]))


def sorted_by_masks(classes: np.ndarray) -> bool:
    """Return whether images lie in runs of one class. `classes` is the result of `mask_classes`."""
    return lie_in_runs(classes[spread(len(classes), _MASKS_READ)])
