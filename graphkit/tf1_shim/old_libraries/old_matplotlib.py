"""Matplotlib 2 and 3.0: names that have moved, and keywords that were renamed."""

from typing import Any

import matplotlib
import numpy as np

from graphkit.tf1_shim.old_libraries.views import Changes, Moved

# Kept here, because a program may replace it with a function that calls ours.
_use = matplotlib.use


def use(arg: str, warn: bool = True, force: bool = True) -> None:
    """Choose the backend. `warn` concerned a choice after importing pyplot, which now works."""
    _use(arg, force=force)


def get_cmap(name: Any = None, lut: int | None = None) -> Any:
    """Return a colour map, resampled to `lut` colours if that is given."""
    colours = matplotlib.colormaps.get_cmap(name)
    return colours if lut is None or colours is name else colours.resampled(lut)


def get_cmap_of(module: Any, *arguments: Any, **options: Any) -> Any:
    """Call `module.get_cmap`. Through `plt.cm`, a program reaches the real `matplotlib.cm`."""
    function = get_cmap if module.__name__ == "matplotlib.cm" else module.get_cmap
    return function(*arguments, **options)


def hist(self: Any, /, *arguments: Any, normed: Any, **options: Any) -> Any:
    """Draw a histogram on axes or with pyplot. `normed` is today's `density`."""
    return self.hist(*arguments, density=bool(normed), **options)


def tostring_rgb(self: Any) -> bytes:
    """Return a canvas's pixels as the bytes of [H, W, 3]."""
    return np.asarray(self.buffer_rgba())[..., :3].tobytes()


def set_window_title(self: Any, title: str) -> None:
    if self.manager is not None:
        self.manager.set_window_title(title)


def gca(self: Any, **options: Any) -> Any:
    """With options such as `projection`, make axes that have them."""
    if options and self.axes and self.gca().name == options.get("projection"):
        return self.gca()
    return self.add_subplot(**options) if options else self.gca()


MODULES = {
    "matplotlib": Changes(changed={"use": use}),
    "matplotlib.cm": Changes(
        {"get_cmap": get_cmap, "spectral": Moved("matplotlib.cm:nipy_spectral")}
    ),
}
