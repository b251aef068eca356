"""From a picture's stored values, of any depth and with any transparency, to levels of 0 to 255."""

from dataclasses import dataclass, replace

import numpy as np

from graphkit.errors import InputError

#: The stored values that are black and white.
Levels = tuple[float, float]
SIXTEEN_BITS: Levels = (0, 65535)

#: A deep picture that would keep fewer of the 256 levels than this counts as crushed.
_FEWEST_LEVELS = 32
_NEARLY_WHITE = 0.85  # as a share of white


@dataclass(frozen=True)
class StoredPicture:
    """A picture as its file has it. `name` is what messages call it."""

    name: str
    #: The values [H, W, bands] in the file's type: 1 band for grey, 3 for RGB, or a sensor's own.
    bands: np.ndarray
    #: The opacity [H, W, 1] from 0 to 1, or None if the file has none.
    alpha: np.ndarray | None = None

    @property
    def is_deep(self) -> bool:
        """Whether the values have more than 8 bits."""
        return self.bands.dtype != np.uint8

    @property
    def depth(self) -> str:
        """The type of the values, for messages, such as "16-bit" or "32-bit float"."""
        kind = {"f": " float", "i": " signed"}.get(self.bands.dtype.kind, "")
        return f"{8 * self.bands.itemsize}-bit{kind}"

    def require_finite(self) -> None:
        """Raise InputError if a value is NaN or infinite."""
        if self.bands.dtype.kind == "f" and not (finite := np.isfinite(self.bands)).all():
            row, column, _ = np.argwhere(~finite)[0]
            raise InputError(
                f"{self.name} has a pixel that is NaN or infinite, in row {row} and column "
                f"{column}. Fill such pixels in, or remove the picture."
            )

    def in_floats(self, levels: Levels | None) -> "StoredPicture":
        """Return it as float32 with `levels` at 0 and 255, neither rounded nor clipped.

        Without `levels`, 16-bit values have their type's range, and others stay as they are.
        """
        self.require_finite()
        values = self.bands.astype(np.float32)
        if self.is_deep and (levels or self.bands.dtype == np.uint16):
            black, white = levels or SIXTEEN_BITS
            values = (values - black) * np.float32(255 / (white - black))
        return replace(self, bands=values)

    def in_bytes(self, levels: Levels | None, remedy: str) -> "StoredPicture":
        """Return it as uint8 with `levels` at 0 and 255, and what lies outside them clipped.

        Without `levels`, 16-bit values keep their high byte, and others must lie from 0 to 255.
        Raise InputError, ending in the sentence `remedy`, if that would lose most of the picture.
        """
        if not self.is_deep:
            return self
        self.require_finite()
        black, white = levels or (SIXTEEN_BITS if self.bands.dtype == np.uint16 else (0, 255))
        # Each whole number is a bin of width 1, so that all 256 levels get equally many.
        width = white - black + (self.bands.dtype.kind != "f")
        scaled = (self.bands.astype(np.float64) - black) * (256 / width)
        low, high = self.bands.min(), self.bands.max()
        is_crushed = low < high and np.ptp(scaled) < _FEWEST_LEVELS and white > 255
        is_fraction = self.bands.dtype.kind == "f" and low < high and high - low < _FEWEST_LEVELS
        if levels is None and (is_crushed or is_fraction or low < black or high > white):
            raise InputError(
                f"{self.name} has {self.depth} values from {low:g} to {high:g}, and reading them "
                f"as 8 bits would lose most of the picture. {remedy}"
            )
        return replace(self, bands=scaled.clip(0, 255).astype(np.uint8))

    def blended(self) -> np.ndarray:
        """Return the bands [H, W, bands], levels from 0 to 255, blended onto a plain ground.

        The ground is white, as in a viewer, or black if what is visible is itself nearly white. An
        alpha that is 0 everywhere is one that its writer left unset.
        """
        if self.alpha is None or not self.alpha.any() or (self.alpha == 1).all():
            return self.bands
        is_white = (self.bands * self.alpha).mean() > _NEARLY_WHITE * 255 * self.alpha.mean()
        mixed = self.bands * self.alpha + (0 if is_white else 255) * (1 - self.alpha)
        return (mixed if self.is_deep else mixed.round()).astype(self.bands.dtype)
