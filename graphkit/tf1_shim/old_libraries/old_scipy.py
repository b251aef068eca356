"""SciPy up to 1.2: `scipy.misc`, and names that have moved."""

from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import numpy as np

from graphkit.tf1_shim.old_libraries.views import Changes, Moved, moved
from graphkit.tf1_shim.overlay import added

_IMAGES = f"{__package__}.scipy_images"
_WINDOWS = (
    "barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine exponential flattop "
    "gaussian general_gaussian hamming hann kaiser nuttall parzen triang tukey"
)


def simps(y: Any, x: Any = None, dx: float = 1, axis: int = -1, even: str = "avg") -> Any:
    """Integrate by Simpson's rule, with a trapezoid for the interval that may be left over.

    With an even number of samples, Simpson's rule covers the "first" ones or the "last" ones, or
    the result is the mean of both ("avg").
    """
    from scipy.integrate import simpson

    if even not in ("avg", "first", "last"):
        raise ValueError(f"even is {even!r}, but must be 'avg', 'first' or 'last'.")
    values = np.moveaxis(np.asarray(y), axis, -1)
    places = np.arange(values.shape[-1]) * dx if x is None else np.asarray(x)
    if places.ndim > 1:
        places = np.moveaxis(places, axis, -1)
    if values.shape[-1] % 2:
        return simpson(values, x=places)

    def integral(curved: slice, straight: slice) -> Any:
        rest = np.trapezoid(values[..., straight], places[..., straight])
        return simpson(values[..., curved], x=places[..., curved]) + rest

    first, last = integral(slice(-1), slice(-2, None)), integral(slice(1, None), slice(2))
    return {"first": first, "last": last, "avg": (first + last) / 2}[even]


def mode(a: Any, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = True) -> Any:
    """The reduced axis stays, with length 1, so that programs can read `mode(a)[0][0]`."""
    from scipy import stats

    if axis is None:
        a, axis = np.ravel(a), 0
    return stats.mode(a, axis, nan_policy, keepdims=keepdims)


def itemfreq(a: Any) -> np.ndarray:
    """Return [N, 2]: each distinct value, and how often it occurs."""
    return np.column_stack(np.unique(a, return_counts=True))


def restored(sparse: ModuleType) -> AbstractContextManager[None]:
    """Give sparse matrices `A`, the dense array, and `H`, the conjugate transpose."""
    members = {"A": property(lambda m: m.toarray()), "H": property(lambda m: m.conjugate().T)}
    return added(sparse.spmatrix, members)


def _merged_into(package: str, modules: str) -> dict[str, Changes]:
    """Return entries for the inner `modules` of `package`, whose public names it has itself."""
    return {f"{package}.{m}": Changes(fallback=package, is_gone=True) for m in modules.split()}


MODULES = {
    # SciPy had all of NumPy's names, and these few in the form that gives complex results.
    "scipy": Changes(
        {
            **moved("numpy.lib.scimath", "arccos arcsin arctanh log log10 log2 logn power sqrt"),
            **moved("numpy.random", "rand randn"),
            **moved("numpy.fft", "ifft"),
        },
        fallback="numpy",
    ),
    "scipy.misc": Changes(
        {
            **moved(
                _IMAGES, "bytescale fromimage imfilter imread imresize imrotate imsave toimage"
            ),
            **moved("scipy.special", "comb factorial factorial2 factorialk logsumexp"),
        },
        is_gone=True,
    ),
    "scipy.misc.pilutil": Changes(fallback="scipy.misc", is_gone=True),
    "scipy.ndimage": Changes({"imread": Moved(f"{_IMAGES}:ndimage_imread")}),
    **_merged_into("scipy.ndimage", "filters fourier interpolation io measurements morphology"),
    "scipy.signal": Changes(
        {**moved("scipy.signal.windows", _WINDOWS), "hanning": Moved("scipy.signal.windows:hann")}
    ),
    "scipy.integrate": Changes(
        {
            "trapz": Moved("scipy.integrate:trapezoid"),
            "cumtrapz": Moved("scipy.integrate:cumulative_trapezoid"),
            "simps": simps,
        }
    ),
    "scipy.linalg": Changes(
        {**moved("numpy", "kron tri tril triu"), "pinv2": Moved("scipy.linalg:pinv")}
    ),
    "scipy.stats": Changes({"itemfreq": itemfreq}, reverted={"mode": mode}),
    "scipy.sparse": Changes(),
    "scipy.sparse.linalg": Changes(),
    **_merged_into("scipy.sparse.linalg", "dsolve eigen eigen.arpack eigen.lobpcg isolve"),
}
