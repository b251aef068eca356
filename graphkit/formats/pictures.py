"""Turning values and plots into uint8 RGB images."""

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

__all__ = ["colour_table", "colourise", "render"]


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
    """Draw a figure as uint8 RGB [H, W, 3], off screen and without pyplot's global state."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
