"""Turning values and plots into uint8 RGB pictures."""

import numpy as np
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

__all__ = ["colour_table", "colourise", "render"]


def colour_table(name: str = "turbo") -> np.ndarray:
    """[256, 3] uint8: a Matplotlib colour map, also for `tf.gather` in image summaries."""
    return colormaps[name](np.linspace(0, 1, 256), bytes=True)[:, :3]


def colourise(values: np.ndarray, low: float, high: float, name: str = "turbo") -> np.ndarray:
    """[H, W] to [H, W, 3], with `low` and `high` at the colour map's ends and NaN black."""
    levels = np.nan_to_num((values - low) / ((high - low) or 1.0)).clip(0, 1)
    picture = colour_table(name)[(levels * 255).astype(np.uint8)]
    picture[np.isnan(values)] = 0
    return picture


def render(figure: Figure) -> np.ndarray:
    """Draw a figure off screen, without pyplot and its global state."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
