"""Matching the classes that data names with those of the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from graphkit import InputError
from graphkit.errors import name_some
from graphkit.stages.deeplab.options import MAX_CLASSES, ModelOptions, SegmentationData
from graphkit.stages.deeplab.readers.classes import (
    VOC,
    Class,
    Classes,
    Colour,
    is_background,
)
from graphkit.stages.deeplab.readers.masks import (
    MaskDecoder,
    are_black_and_white,
    covered_share,
)
from graphkit.stages.deeplab.readers.pairs import IGNORED, UNCOVERED, Layout

_USUALLY_IGNORED = 255
#: Shapes that cover more than this share of the pixels label everything, and leave no background.
_COVERING = 0.8


@dataclass
class MatchedClasses:
    """The model's classes, and a decoder from each layout's labels to them."""

    count: int
    names: tuple[str, ...]  # from class 0 on; may be fewer than `count`, or empty
    colours: dict[str, Colour]
    ignore_label: int
    decoders: list[MaskDecoder] = field(default_factory=list)
    #: If data lists the classes in another order: its file, and the model's number for each entry.
    renumbered: tuple[object, list[int]] | None = None
    notes: list[str] = field(default_factory=list)


def match_classes(
    layouts: Sequence[Layout], model: ModelOptions, data: SegmentationData
) -> MatchedClasses:
    """Decide the model's classes, and map the labels of each of the `layouts` to them.

    Classes are matched by name where both sides have names, and otherwise by number. Whatever
    `model` and `data` leave unset comes from the layouts.
    """
    notes: list[str] = []
    binary = [_is_binary(layout, model) for layout in layouts]
    tables = [_with_background(layout, model, data, notes) for layout in layouts]
    named = [table for table in tables if table.listed]
    names = model.class_names or (named[0].names if named else ())
    if layouts[0].train[0].draw:  # a listed background also has an entry for uncovered pixels
        names = tuple(dict.fromkeys(names))
    if len(names) == 1:
        raise InputError(
            f"{named[0].source or layouts[0].root} names one class. Give one per line, "
            "from class 0 on."
        )
    count = model.classes or len(names) or (2 if all(binary) else len(VOC.listed))
    if count > MAX_CLASSES:
        raise InputError(f"{layouts[0].root} names {count} classes; the limit is {MAX_CLASSES}.")
    own = [entry.value for entry in tables[0].ignored]
    ignored = own[0] if len(own) == 1 and own[0] >= count else _USUALLY_IGNORED
    ignored = ignored if data.ignore_label is None else data.ignore_label
    colours = {e.name: e.colour for table in named[::-1] for e in table.listed if e.colour}
    matched = MatchedClasses(count, names[:count], colours, ignored, notes=notes)
    for layout, table, is_binary in zip(layouts, tables, binary, strict=True):
        by_name = _by_name(layout, table, matched, names)
        if is_binary:
            matched.decoders.append(MaskDecoder({0: 0, 1: 1}, black_and_white=True))
            continue
        classes = dict.fromkeys([_USUALLY_IGNORED, UNCOVERED, IGNORED], IGNORED)
        classes |= by_name | {ignored: IGNORED}
        if ignored >= count:  # the value may be a stored run's, and a class in this table
            classes |= by_name
        entries = (*table.listed, *table.ignored)
        matched.decoders.append(
            MaskDecoder(classes, {e.colour: e.value for e in entries if e.colour})
        )
    return matched


def _is_binary(layout: Layout, model: ModelOptions) -> bool:
    """Return whether a layout's masks are to be read as two classes, black and white."""
    table = layout.classes
    if layout.train[0].draw or any(entry.colour or entry.value > 1 for entry in table.listed):
        return False
    return len(model.class_names) in (0, 2) and are_black_and_white([*layout.train, *layout.val])


def _with_background(
    layout: Layout, model: ModelOptions, data: SegmentationData, notes: list[str]
) -> Classes:
    """Return a layout's class table, with a background class for pixels outside all its shapes.

    The table is unchanged for mask files, or if such pixels are to be ignored. Where that is
    decided by how much the shapes cover, a sentence is appended to `notes`.
    """
    table = layout.classes
    if not layout.train[0].draw:
        return table
    own = [name for name in (*table.names, *model.class_names) if is_background(name)]
    uncovered = data.uncovered
    if uncovered is None and (own or model.class_names):
        uncovered = "background" if own else "ignored"
    elif uncovered is None:
        share = covered_share(layout.train)
        uncovered = "ignored" if share > _COVERING and len(table.listed) > 1 else "background"
        notes.append(
            f"Shapes cover {share:.0%} of the pixels in {layout.root}, so the rest is {uncovered}. "
            "Set data.uncovered to change that."
        )
    if uncovered == "ignored":
        return table
    background = Class(own[0] if own else "background", UNCOVERED)
    listed = (
        [*table.listed, background]
        if background.name in table.names
        else [background, *table.listed]
    )
    return replace(table, listed=listed)


def _by_name(
    layout: Layout, table: Classes, matched: MatchedClasses, names: Sequence[str]
) -> dict[int, int]:
    """Return the model's class number, or `IGNORED`, for each stored value of a layout's `table`.

    `names` are the model's classes; raise InputError if the table has another. A different order is
    recorded in `matched.notes` and `matched.renumbered`.
    """
    ignored = {entry.value: IGNORED for entry in table.ignored}
    if not table.listed:
        return {number: number for number in range(matched.count)}
    places, source = (
        {_key(name): place for place, name in enumerate(names)},
        table.source or layout.root,
    )
    if unknown := [name for name in table.names if _key(name) not in places]:
        raise InputError(
            f"{source} has the class {name_some(unknown)}, "
            f"and the model's are {name_some(names, 8)}. "
            "Classes go by their names: use the same ones, or rename the model's with "
            "--set 'model.class_names=[...]'."
        )
    found = {entry.value: places[_key(entry.name)] for entry in table.listed}
    order = list(found.values())
    if not layout.train[0].draw and order != sorted(order):
        matched.notes.append(
            f"{source} lists the classes in another order than the model's. "
            "They are matched by name."
        )
        matched.renumbered = (source, order) if len(order) == matched.count else None
    # `model.classes` may count more than are named, or fewer.
    unnamed = {number: number for number in range(len(names), matched.count)}
    return (
        unnamed
        | ignored
        | {value: place for value, place in found.items() if place < matched.count}
    )


def _key(name: str) -> str:
    """Return the name to match a class by, which is one for all spellings of "background"."""
    return "background" if is_background(name) else name
