"""Comparing and naming the sizes of pictures. A size is (H, W)."""

from collections.abc import Sequence


def same_shape(first: Sequence[float], second: Sequence[float], tolerance: float = 0.0) -> bool:
    """Return whether one size is the other scaled, to within a pixel of the smaller.

    `tolerance` also allows the aspect ratios to differ by that share.
    """
    small, large = sorted([first, second], key=max)
    scale = max(small) / max(large)
    return all(
        abs(side - scale * other) <= 1 + tolerance * side
        for side, other in zip(small, large, strict=True)
    )


def size_text(size: Sequence[int]) -> str:
    """Return a size as people write it, width first: 640x480."""
    return f"{size[1]}x{size[0]}"
