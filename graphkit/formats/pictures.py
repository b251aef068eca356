"""Turning values and plots into uint8 RGB images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

__all__ = ["colour_table", "colourise", "render"]


class Explained(np.ndarray):
    """A uint8 RGB image [H, W, 3] that also holds, as text, what its scale or legend shows.

    Pages print that text below the image, where it stays readable at any size. To all other code
    this is an ordinary array, and an array that is computed from it has no text.
    """

    note: str = ""
    #: (name, RGB colour from 0 to 255) pairs.
    legend: Sequence[tuple[str, Sequence[int]]] = ()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Make arithmetic return plain arrays, and sums plain numbers."""
        return np.asarray(array)[()]


def explained(
    picture: np.ndarray, note: str = "", legend: Sequence[tuple[str, Sequence[int]]] = ()
) -> Explained:
    """Return a view of `picture` with the `note` and the `legend` that pages print below it."""
    made = picture.view(Explained)
    made.note, made.legend = note, legend
    return made


def colour_table(name: str = "turbo") -> np.ndarray:
    """Return a Matplotlib colour map as a uint8 [256, 3] table, for NumPy or `tf.gather`."""
    return colormaps[name](np.linspace(0, 1, 256), bytes=True)[:, :3]


def colourise(values: np.ndarray, low: float, high: float, name: str = "turbo") -> np.ndarray:
    """Map `values` [H, W] to uint8 RGB [H, W, 3] with the Matplotlib colour map `name`.

    `low` and `high` get the colours at the map's ends, and NaN is black.
    """
    levels = np.nan_to_num((values - low) / ((high - low) or 1.0)).clip(0, 1)
    picture = colour_table(name)[(levels * 255).astype(np.uint8)]
    picture[np.isnan(values)] = 0
    return picture


def render(figure: Figure) -> np.ndarray:
    """Draw a figure as uint8 RGB [H, W, 3], off screen and without pyplot's global state.

    A page that shows the image repeats the axes' labels as text.
    """
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    coloured = [part for axes in figure.axes for part in (*axes.images, *axes.collections)]
    bars = [part.colorbar.ax for part in coloured if part.colorbar]
    labels = dict.fromkeys(
        f"{'Colour' if axes in bars else direction}: {label}."
        for axes in figure.axes
        for direction, label in (("Across", axes.get_xlabel()), ("Up", axes.get_ylabel()))
        if label
    )
    return explained(np.array(canvas.buffer_rgba())[..., :3], " ".join(labels))
