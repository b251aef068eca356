"""The types that every reader returns: a data set's layout, and its image and label pairs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit.formats.text import Line
from graphkit.stages.deeplab.readers.classes import Classes

#: The stored value of a pixel that no shape covers, in labels that are drawn from shapes.
UNCOVERED = -2
#: The label of an ignored pixel, whatever the files use. It is also a stored value.
IGNORED = -1


@dataclass(frozen=True, slots=True)
class Pair:
    """The files of an image and its labels. `origin` is the list file's line for them, if any."""

    image: Path
    labels: Path
    origin: Line | None = None
    #: If `labels` is a file of shapes, this rasterises them to stored values, [H, W] int32.
    draw: Callable[[], np.ndarray] | None = None
    #: Whether the files were found in a subfolder of the layout's own folders.
    is_nested: bool = False


@dataclass(frozen=True)
class Layout:
    """The files and classes of one data set. If it has no split, everything is in `train`."""

    kind: str  # the layout's name, for messages
    root: Path
    train: Sequence[Pair]
    val: Sequence[Pair]
    classes: Classes
    #: The images that the reader left out, and has warned of.
    skipped: Sequence[Path] = ()
