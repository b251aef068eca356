"""Whether an exported graph gives its checkpoint's answers."""

import numpy as np

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, RunError

#: The largest difference that is rounding, as a share of the output's largest value.
RELATIVE_TOLERANCE = 1e-3
_ABSOLUTE_TOLERANCE = 1e-6
#: The share of an integer output, such as labels, that may differ because rounding broke a tie.
UNEQUAL_SHARE = 0.005
_HUGE = 1e37  # near the end of float32


def require_finite(expected: Arrays, source: str, sample: str) -> None:
    """Raise InputError if any output in `expected` holds NaN or infinity.

    For the message, `source` names the checkpoint and `sample` is the text of `Sample.describe`.
    """
    for name, value in expected.items():
        if not is_finite(value):
            raise InputError(
                f"{source} gives NaN or infinity as '{name}' {sample} "
                "inspect-graph shows whether its weights are sound."
            )


def is_finite(value: np.ndarray) -> bool:
    """Return whether an array of any type is free of NaN and infinity."""
    return not _is_float(value) or bool(np.isfinite(value).all())


def require_agreement(found: Arrays, expected: Arrays, runtime: str) -> dict[str, float]:
    """Raise RunError unless the outputs `found` in `runtime` match `expected` up to rounding.

    Return each output's largest absolute difference, or for integers the fraction of unequal
    values.
    """
    if problem := disagreement(found, expected):
        raise RunError(
            f"In {runtime}, the export does not match the checkpoint: {problem}. "
            "Nothing was written. Try another --format."
        )
    return {name: _difference(found[name], values) for name, values in expected.items()}


def disagreement(
    found: Arrays, expected: Arrays, usual: Arrays | None = None, exact: bool = False
) -> str | None:
    """Say how one of the outputs `found` differs from `expected` beyond rounding, if any does.

    `usual` holds the outputs for other inputs, which show their scale where these are near zero.
    If `exact`, integers must all be equal. Anything may stand where NaN or infinity is expected.
    """
    for name, values in expected.items():
        ours, theirs = np.asarray(found[name]), np.asarray(values)
        if ours.shape != theirs.shape:
            return f"'{name}' has shape {list(ours.shape)}, not {list(theirs.shape)}"
        difference = _difference(ours, theirs)
        if _is_float(theirs):
            scale = max(_largest(theirs), _largest(usual[name]) if usual else 0)
            limit = RELATIVE_TOLERANCE * scale + _ABSOLUTE_TOLERANCE
            if not difference <= limit:  # true for NaN
                return f"'{name}' differs by {difference:.3g}, where {limit:.3g} is allowed"
        elif difference > (0 if exact else UNEQUAL_SHARE):
            return f"'{name}' differs in {difference:.1%} of its values"
    return None


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    """Return the largest absolute difference of floats, or else the share of unequal values."""
    ours, theirs = np.asarray(found), np.asarray(expected)
    if not _is_float(theirs):
        return np.count_nonzero(ours != theirs) / max(theirs.size, 1)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(ours.astype(np.promote_types(theirs.dtype, np.float64)) - theirs)
    return float(np.max(gaps, initial=0, where=np.isfinite(theirs)))


def _largest(value: np.ndarray) -> float:
    """Return the largest absolute value, without those that stand for infinity, as in a mask."""
    sizes = np.abs(value)
    return float(np.max(sizes, initial=0, where=sizes < np.float64(_HUGE)))


def _is_float(value: np.ndarray) -> bool:
    return np.issubdtype(np.asarray(value).dtype, np.inexact)
