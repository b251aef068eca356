"""What a tower returns. This module does not import TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

Tensors = Mapping[str, "tf.Tensor"]

#: A metric of this name is logged as `loss`, and what is minimised then under its turn's name.
SHOWN_LOSS = "graphkit/shown_loss"


@dataclass(frozen=True)
class TowerOutput:
    """What one tower computed from its share of the batch."""

    #: Scalar terms, already weighted. Their sum is the loss that is optimised and reported.
    losses: Tensors
    #: Other scalars to report, such as an accuracy or a scheduled value.
    metrics: Tensors = field(default_factory=dict)
    #: Images for TensorBoard: [n, H, W, 1 or 3], uint8 or float (rescaled). The first is shown.
    images: Tensors = field(default_factory=dict)
    #: The next value of each of the stage's `state_fields`.
    state: Tensors = field(default_factory=dict)
    #: Anything else. Computed only for code that asks for it, such as `Model.run_tower`.
    outputs: Tensors = field(default_factory=dict)
    #: Counts of failures that left the loss finite, such as `failed_solves`. Each is logged
    #: as an update's total, and the user is warned when it is not zero.
    failures: Tensors = field(default_factory=dict)
