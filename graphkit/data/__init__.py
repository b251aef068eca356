"""Examples, their order and their loading. Nothing here imports TensorFlow or knows a stage."""

from graphkit.data.batches import non_finite
from graphkit.data.dataset import indices_to_score, representative, spread
from graphkit.data.held_out import block_length, choose_held_out, divided, hold_out
from graphkit.data.kinship import mask_classes, name_groups, sorted_by_masks
from graphkit.data.pictures import used_levels
from graphkit.data.same_files import among

__all__ = [
    "among",
    "block_length",
    "choose_held_out",
    "divided",
    "hold_out",
    "indices_to_score",
    "mask_classes",
    "name_groups",
    "non_finite",
    "representative",
    "sorted_by_masks",
    "spread",
    "used_levels",
]
