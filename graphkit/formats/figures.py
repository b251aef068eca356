"""Measured values as text and as JSON. An undefined one is n/a or null, never NaN."""

import math
from collections.abc import Mapping
from typing import Any


def figure_text(value: float | None) -> str:
    return "n/a" if value is None or not math.isfinite(value) else f"{value:.4g}"


def json_ready(value: Any) -> Any:
    """Nested values with NumPy's made plain, and None where JSON has no number."""
    if isinstance(value, Mapping):
        return {str(key): json_ready(item) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
