"""What every layout is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphkit.formats.text import Line
from graphkit.stages.deeplab.readers.classes import Classes

#: In labels that are drawn from shapes: a pixel that none covers.
UNCOVERED = -2


@dataclass(frozen=True, slots=True)
class Pair:
    """An image and its labels. `origin` is the line that named them, if one did."""

    image: Path
    labels: Path
    origin: Line | None = None
    #: Where `labels` holds shapes: draws their classes' stored values, [H, W] int32.
    draw: Callable[[], np.ndarray] | None = None


@dataclass(frozen=True)
class Layout:
    """One data set. Where it has no split, everything is in `train`."""

    kind: str
    root: Path
    train: Sequence[Pair]
    val: Sequence[Pair]
    classes: Classes
