"""Whether an exported graph gives its checkpoint's answers."""

import numpy as np

from graphkit.data.dataset import Arrays
from graphkit.errors import InputError, RunError

#: The largest difference that is rounding, as a share of the output's largest value.
RELATIVE_TOLERANCE = 1e-3
_ABSOLUTE_TOLERANCE = 1e-6
#: The share of an integer output, such as labels, that may differ because rounding broke a tie.
UNEQUAL_SHARE = 0.005


def require_finite(expected: Arrays, source: str, sample: str) -> None:
    """Raise InputError if any output in `expected` holds NaN or infinity.

    For the message, `source` names the checkpoint and `sample` is the text of `Sample.describe`.
    """
    for name, value in expected.items():
        if _is_float(value) and not np.isfinite(value).all():
            raise InputError(
                f"{source} gives NaN or infinity as '{name}' {sample} "
                "inspect-graph shows whether its weights are sound."
            )


def require_agreement(found: Arrays, expected: Arrays, runtime: str) -> dict[str, float]:
    """Raise RunError unless the outputs `found` in `runtime` match `expected` up to rounding.

    Return each output's largest absolute difference, or for integers the fraction of unequal
    values.
    """
    differences = {}
    for name, values in expected.items():
        ours, theirs = np.asarray(found[name]), np.asarray(values)
        if ours.shape != theirs.shape:
            problem = f"has shape {list(ours.shape)}, not {list(theirs.shape)}"
        elif _is_float(theirs):
            gaps = np.abs(ours.astype(np.float64) - theirs)
            differences[name] = float(gaps.max(initial=0))
            limit = RELATIVE_TOLERANCE * np.abs(theirs).max(initial=0) + _ABSOLUTE_TOLERANCE
            if differences[name] <= limit:  # false for NaN
                continue
            problem = f"differs by {differences[name]:.3g}, where {limit:.3g} is allowed"
        else:
            differences[name] = np.count_nonzero(ours != theirs) / max(theirs.size, 1)
            if differences[name] <= UNEQUAL_SHARE:
                continue
            problem = f"differs in {differences[name]:.1%} of its values"
        raise RunError(
            f"In {runtime}, the export does not match the checkpoint: '{name}' {problem}. "
            "Nothing was written. Try another --format."
        )
    return differences


def _is_float(value: np.ndarray) -> bool:
    return np.issubdtype(np.asarray(value).dtype, np.inexact)
