"""How a graph's tensors are described. This module does not import TensorFlow."""

from dataclasses import dataclass

#: None for an axis of any size.
Shape = tuple[int | None, ...]
UNPLACED = "unplaced"  # stands for the device of an op that asks for none


@dataclass(frozen=True)
class Endpoint:
    """An input or an output. A stage's input is cut along `batch_axis` into `per_tower`."""

    name: str
    shape: Shape | None
    dtype: str | None
    batch_axis: int | None = None
    per_tower: Shape | None = None
