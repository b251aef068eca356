"""The label that each class folder has. For a model that was trained elsewhere, none is guessed."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from graphkit.errors import InputError, name_some
from graphkit.formats.files import list_files, natural_key
from graphkit.formats.text import read_text
from graphkit.imported.options import ImportedDataOptions
from graphkit.notices import Notice, notify

_NAMED_LIKE_A_LIST = re.compile(r"label|class|categor", re.IGNORECASE)
_NUMBERED_LINE = re.compile(r"([0-9]+)\s*[:,\s]\s*(.+)")
_MOST_CLASSES = 100_000
_LIST_THEM = "List the model's classes in order, with --set 'data.classes=[NAME, ...]'"
#: How much more accurate another numbering must be, for the folders' own to count as wrong.
_TELLING_GAIN = 0.3


def ordered_classes(names: Collection[str], options: ImportedDataOptions) -> tuple[str, ...]:
    """Return the classes in the order of their labels, for the class folders `names`."""
    if options.classes:
        return options.classes
    are_numbers = all(name.isdecimal() for name in names)
    order = options.class_order or ("natural" if are_numbers else "text")
    if order != "number":
        return tuple(sorted(names, key=natural_key if order == "natural" else None))
    by_label = {int(name): name for name in names} if are_numbers else {}
    if len(by_label) < len(names) or max(by_label) >= _MOST_CLASSES:
        raise InputError(
            f"With data.class_order=number, each class folder must be named by its own label, and "
            f"these are {name_some(names)}. {_LIST_THEM}."
        )
    return tuple(by_label.get(label, str(label)) for label in range(max(by_label) + 1))


def classes_beside(model: Path, names: Collection[str]) -> tuple[str, ...]:
    """Return the classes in a list beside the `model` file that has all of `names`, or else ().

    Such are `labels.txt` with a name or "N:name" on each line, and Keras's `class_indices` as JSON.
    """
    folder = model if model.is_dir() else model.parent
    found: dict[tuple[str, ...], Path] = {}
    for file in list_files(folder, (".txt", ".json")):
        text = ""
        with suppress(InputError):  # it is some other file, then
            text = read_text(file) if _NAMED_LIKE_A_LIST.search(file.name) else ""
        try:
            listed = _parse(text, is_json=file.suffix.lower() == ".json")
        except (ValueError, TypeError) as error:
            if all(f'"{name}"' in text for name in names):
                problem = f"{file} names the classes, but cannot be read ({error})"
                raise InputError(f"{problem}. Correct it. Or else: {_LIST_THEM}.") from None
        else:
            if set(names) <= set(listed):
                found.setdefault(listed, file)
    if len(found) > 1:
        files = name_some(map(str, found.values()))
        raise InputError(f"{files} number the classes in different ways. {_LIST_THEM}.")
    for file in found.values():
        notify(Notice(f"The classes are numbered as in {file}.", warning=False))
    return next(iter(found), ())


def require_one_order(classes: Sequence[str], label: str) -> None:
    """Raise InputError if programs would number the folders `classes` in different ways.

    `label` names the model in the message.
    """
    text, natural = sorted(classes), sorted(classes, key=natural_key)
    if text == natural:
        return
    start = max(next(at for at, name in enumerate(text) if name != natural[at]) - 1, 0)
    examples = [", ".join(order[start : start + 3]) for order in (text, natural)]
    raise InputError(
        f"The class folders have more than one usual order, and {label} does not say which it was "
        f"trained with. Add --set data.class_order=text for that of Keras and Python's sorted "
        f"({examples[0]}), or natural ({examples[1]}). Or else: {_LIST_THEM}."
    )


def require_all_classes(classes: Sequence[str], scores: int | None, label: str) -> None:
    """Raise InputError if the model `label` gives another number of `scores` than `classes`.

    A single score stands for two classes, and None for an unknown number.
    """
    if scores is not None and max(scores, 2) != len(classes):
        raise InputError(
            f"{label} scores {max(scores, 2)} classes, but the class folders are numbered as "
            f"{len(classes)} ({name_some(classes, 5)}), so their labels are unknown. {_LIST_THEM}; "
            "or if the folders are named by their labels, add --set data.class_order=number."
        )


def require_fitting_order(
    classes: Sequence[str], labels: np.ndarray, predicted: np.ndarray, label: str
) -> None:
    """Raise InputError if the model `label` is far more accurate with the classes in another order.

    `labels` [N] and `predicted` [N] are indices into `classes`.
    """
    confusion = np.zeros((len(classes),) * 2)
    np.add.at(confusion, (labels, predicted), 1 / len(labels))
    rows, columns = linear_sum_assignment(confusion, maximize=True)
    # With few examples of each class, some order fits by chance.
    chance = np.sqrt(np.count_nonzero(confusion) / len(labels)) if len(classes) > 2 else 0
    best, own = confusion[rows, columns].sum(), np.trace(confusion)
    if best - own > max(_TELLING_GAIN, chance if best < 1 - 1e-9 else 0):
        likely = [classes[row] for row in np.argsort(columns)]
        raise InputError(
            f"With the classes in the order {name_some(classes, 12)}, {label} gets {own:.0%} "
            f"right, and in the order {name_some(likely, 12)} it would get {best:.0%}. "
            f"{_LIST_THEM}."
        )


def _parse(text: str, is_json: bool) -> tuple[str, ...]:
    """Return the class names in a list file's `text` by label, or raise ValueError."""
    if is_json:
        entries = json.loads(text)
        entries = entries if isinstance(entries, dict) else dict(enumerate(entries))
        # Keras's names may be numbers too, but then its labels are not text.
        by_label = all(str(k).isdecimal() and isinstance(v, str) for k, v in entries.items())
        pairs = [(float(k), v) if by_label else (float(v), k) for k, v in entries.items()]
    else:
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
        if len(matches) < len(lines):
            return tuple(lines)
        pairs = [(float(match[1]), match[2]) for match in matches]
    if sorted(number for number, _ in pairs) != list(range(len(pairs))):
        raise ValueError("the labels do not count from 0")
    return tuple(name for _, name in sorted(pairs))
