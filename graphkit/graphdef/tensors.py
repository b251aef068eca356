"""How a graph's tensors are described. This module does not import TensorFlow."""

from dataclasses import dataclass

#: None for an axis of any size.
Shape = tuple[int | None, ...]
UNPLACED = "unplaced"  # stands for the device of an op that asks for none


@dataclass(frozen=True)
class Endpoint:
    """The name, shape and dtype of a graph's input or output. None means unknown.

    A stage's input is split among the towers along `batch_axis`, into pieces of shape `per_tower`.
    """

    name: str
    shape: Shape | None
    dtype: str | None
    batch_axis: int | None = None
    per_tower: Shape | None = None
