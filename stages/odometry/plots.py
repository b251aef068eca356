"""Trajectories seen from above."""

import numpy as np
from matplotlib.figure import Figure

from graphkit.formats.pictures import render


def plot_trajectory(
    title: str, estimate: np.ndarray | None, truth: np.ndarray | None
) -> np.ndarray:
    """Plot trajectories from above, and return the RGB image [H, W, 3] uint8.

    Each is camera poses [N, 4, 4], with x to the right and z ahead, or None to leave it out.
    """
    figure = Figure(figsize=(5.6, 5.6), dpi=100, layout="constrained")
    axes = figure.add_subplot()
    for poses, label, style in ((truth, "truth", "k--"), (estimate, "estimate", "C0-")):
        if poses is not None:
            axes.plot(poses[:, 0, 3], poses[:, 2, 3], style, label=label, linewidth=1.5)
    axes.plot(0, 0, "C3o", label="start")
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xlabel="right of the start (m)", ylabel="ahead of the start (m)")
    axes.set_title(title, parse_math=False, fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend()
    return render(figure)
