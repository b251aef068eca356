"""The one rule by which data without a validation split gets one."""

from collections.abc import Sequence
from typing import TypeVar, cast

S = TypeVar("S", bound=Sequence[object])


def hold_out(
    items: S,
    share: float = 0.2,
    *,
    nearest: bool = False,
    fewest_kept: int = 1,
    fewest_held: int = 1,
) -> tuple[S, S]:
    """Split `items`, and return the head to train on and the tail to validate on.

    A tail is held out because neighbours resemble each other. Its length is `share` of the whole,
    rounded down; or with `nearest`, rounded to the nearest but at least 1. If the head would be
    shorter than `fewest_kept` or the tail than `fewest_held`, the tail is empty.
    """
    held = max(round(share * len(items)), 1) if nearest else int(share * len(items))
    kept = len(items) - held
    cut = kept if kept >= fewest_kept and held >= fewest_held else len(items)
    return cast(S, items[:cut]), cast(S, items[cut:])
