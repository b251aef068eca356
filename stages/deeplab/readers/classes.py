"""What a data set says about its classes: their names, colours and stored values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from graphkit import InputError
from graphkit.formats.files import list_files
from graphkit.stages.deeplab.readers.class_rows import Colour, read_rows

_NAME_FILES = ("classes.txt", "class_names.txt", "_classes.csv", "classes.csv")
_COLOUR_FILES = (
    *("labelmap.txt", "class_dict.csv", "label_colors.txt", "label_colours.txt"),
    *("colors.txt", "colours.txt", "colors.csv", "colours.csv", "palette.txt"),
)
_MOST_ROWS = 256
IGNORE = "__ignore__"  # labelme's name for ignored pixels, which takes no class number
_VOID = re.compile(r"void|unlabell?ed|ignored?", re.IGNORECASE)
_BACKGROUND = re.compile(r"_*background_*", re.IGNORECASE)


class Class(NamedTuple):
    """A class of a data set, with the value and colour that mark it in masks."""

    name: str
    value: int  # as masks store it
    colour: Colour | None = None


@dataclass(frozen=True)
class Classes:
    """A data set's class table: the classes to learn, those to ignore, and the file they are from.

    `listed` is empty if the data does not name its classes.
    """

    listed: Sequence[Class] = ()
    ignored: Sequence[Class] = ()
    source: Path | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.listed)


def in_order(names: Sequence[str], ignored: Sequence[int] = ()) -> Classes:
    """Return a table that gives `names` the values 0, 1, ... and ignores the values `ignored`."""
    listed = [Class(name, value) for value, name in enumerate(names)]
    return Classes(listed, [Class("void", value) for value in ignored])


def is_background(name: str) -> bool:
    """Return whether `name` is "background", in any case and with any underscores around it."""
    return _BACKGROUND.fullmatch(name) is not None


def is_void(name: str) -> bool:
    """Return whether a class's name, such as "void" or "unlabelled", marks pixels to ignore."""
    return name == IGNORE or _VOID.fullmatch(name) is not None


def classes_in(*folders: Path) -> Classes:
    """Read the class table of the first of `folders` that has one, or return an empty table.

    If a folder has both a file of names and a file of colours, they are joined by class name.
    """
    for folder in folders:
        files = {file.name.lower(): file for file in list_files(folder, [".txt", ".csv"])}
        found = [
            read_classes(files[name])
            for kind in (_NAME_FILES, _COLOUR_FILES)
            for name in [name for name in kind if name in files][:1]
        ]
        if found:
            colours = {
                entry.name: entry.colour for entry in (*found[-1].listed, *found[-1].ignored)
            }
            listed = [entry._replace(colour=colours.get(entry.name)) for entry in found[0].listed]
            void = [entry for entry in found[-1].ignored if entry.name not in found[0].names]
            return Classes(listed, [*found[0].ignored, *void], found[0].source)
    return Classes()


def read_classes(path: Path) -> Classes:
    """Read one class file, such as classes.txt, into a table sorted by stored value.

    Classes without a value are numbered in order. Raise InputError if two share a name, value or
    colour.
    """
    entries: dict[str, Class] = {}
    for place, (line, name, value, colour) in enumerate(read_rows(path)):
        if place > _MOST_ROWS:
            raise line.error(f"there are over {_MOST_ROWS} classes. Keep those that the masks use.")
        if name in entries:
            raise line.error(f"the class '{name}' is named twice. Give each its own name.")
        if name == IGNORE:
            value = 255
        elif value is None:
            value = place - 1 if IGNORE in entries else place
        for other in entries.values():
            if (value == other.value and other.name != IGNORE) or (
                colour and colour == other.colour
            ):
                shared = "number" if value == other.value else "colour"
                raise line.error(f"'{name}' has the {shared} of '{other.name}'. Give each its own.")
        entries[name] = Class(name, value, colour)
    # In a list without colours, even a name such as "void" is a class to learn.
    void = [e for e in entries.values() if e.name == IGNORE or (e.colour and is_void(e.name))]
    listed = sorted((e for e in entries.values() if e not in void), key=lambda entry: entry.value)
    if not listed:
        raise InputError(f"{path} names no classes. Give one per line, from class 0 on.")
    return Classes(listed, void, path)


VOC = in_order(
    [
        *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
        *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
        *("sheep", "sofa", "train", "tvmonitor"),
    ]
)
CAMVID = in_order(
    [
        *("sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car"),
        *("pedestrian", "cyclist"),
    ],
    ignored=[11],
)
#: The 19 classes that the benchmark scores, with the values of its `labelIds` files.
_CITYSCAPES = (
    Class("road", 7, (128, 64, 128)),
    Class("sidewalk", 8, (244, 35, 232)),
    Class("building", 11, (70, 70, 70)),
    Class("wall", 12, (102, 102, 156)),
    Class("fence", 13, (190, 153, 153)),
    Class("pole", 17, (153, 153, 153)),
    Class("traffic light", 19, (250, 170, 30)),
    Class("traffic sign", 20, (220, 220, 0)),
    Class("vegetation", 21, (107, 142, 35)),
    Class("terrain", 22, (152, 251, 152)),
    Class("sky", 23, (70, 130, 180)),
    Class("person", 24, (220, 20, 60)),
    Class("rider", 25, (255, 0, 0)),
    Class("car", 26, (0, 0, 142)),
    Class("truck", 27, (0, 0, 70)),
    Class("bus", 28, (0, 60, 100)),
    Class("train", 31, (0, 80, 100)),
    Class("motorcycle", 32, (0, 0, 230)),
    Class("bicycle", 33, (119, 11, 32)),
)
CITYSCAPES_IDS = Classes(
    _CITYSCAPES, [Class("void", n) for n in range(34) if n not in {c.value for c in _CITYSCAPES}]
)
CITYSCAPES_TRAIN_IDS = Classes([entry._replace(value=n) for n, entry in enumerate(_CITYSCAPES)])
