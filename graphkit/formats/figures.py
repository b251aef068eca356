"""Measured values as text and as JSON. An undefined one is n/a or null, never NaN."""

import math
from collections.abc import Mapping
from typing import Any


def figure_text(value: float | None) -> str:
    """Format a number to four significant digits, or as "n/a" if it is None or not finite."""
    return "n/a" if value is None or not math.isfinite(value) else f"{value:.4g}"


def json_ready(value: Any) -> Any:
    """Return nested `value` with NumPy values as Python ones, and NaN and infinity as None.

    Mappings become dicts with string keys, and tuples and arrays become lists. Any other value is
    returned as it is.
    """
    if isinstance(value, Mapping):
        return {str(key): json_ready(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
