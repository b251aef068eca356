"""A scan from above, with its labels and proposals. Forward is up and left is left."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from graphkit.formats.pictures import render
from graphkit.stages.rpn.options import ObjectClass
from graphkit.stages.rpn.proposals import Proposals
from graphkit.stages.rpn.scans import Cloud, Labels, ground_height

#: A box's outline and then a line from its middle to its front, in lengths and widths.
_OUTLINE = np.array([[1, 0], [1, 1], [-1, 1], [-1, -1], [1, -1], [1, 0], [0.4, 0]]) / 2


def draw_top_view(
    title: str,
    cloud: Cloud,
    kind: ObjectClass,
    labels: Labels | None = None,
    proposals: Proposals | None = None,
) -> np.ndarray:
    """Draw a scan from above, and return the RGB image [H, W, 3] uint8.

    Higher points are darker. Labels of class `kind` are green and others blue. Proposals are redder
    the higher their score.
    """
    figure = Figure(figsize=(9, 8), dpi=100)
    axes = figure.add_axes((0.07, 0.07, 0.82, 0.88))
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="y, to the left (m)", ylabel="x, forward (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.invert_xaxis()
    if len(cloud):
        _draw_points(axes, cloud)
    axes.plot(0, 0, "k^", label="scanner")
    if labels is not None:
        own = labels.types == kind.name
        _draw_boxes(axes, labels, own, "tab:green", f"{kind.name} label")
        _draw_boxes(axes, labels, ~own, "tab:blue", "other label")
    if proposals is not None:
        (x, y, _), scores = proposals.centres[::-1].T, proposals.scores[::-1]
        dots = axes.scatter(
            y, x, 8 + 40 * scores, scores, cmap="autumn_r", vmin=0, vmax=1, zorder=3, ec="k", lw=0.4
        )
        bar = figure.add_axes((0.905, 0.07, 0.02, 0.88))
        figure.colorbar(dots, bar, label=f"score of a {kind.name} proposal")
    axes.legend(loc="lower left")
    return render(figure)


def _draw_points(axes: Axes, cloud: Cloud) -> None:
    """Draw the points in four shades by height, which is far faster than a colour for each."""
    x, y, z = cloud.xyz
    layer = np.digitize(z - ground_height(z), [0.3, 0.6, 1.0])
    for number, grey in enumerate(("0.8", "0.6", "0.35", "0.1")):
        axes.plot(y[layer == number], x[layer == number], ".", ms=2, mew=0, color=grey, zorder=1)


def _draw_boxes(axes: Axes, labels: Labels, chosen: np.ndarray, colour: str, name: str) -> None:
    """Outline the boxes that the mask `chosen` [K] picks, under the legend entry `name`."""
    outlines = []
    for index in np.flatnonzero(chosen):
        cos, sin = np.cos(labels.yaws[index]), np.sin(labels.yaws[index])
        outline = (_OUTLINE * labels.sizes[index, :2]) @ np.array([[cos, sin], [-sin, cos]])
        outlines.append((outline + labels.centres[index, :2])[:, ::-1])
    if outlines:
        axes.add_collection(LineCollection(outlines, colors=colour, linewidths=1.2, label=name))
        axes.autoscale_view()
