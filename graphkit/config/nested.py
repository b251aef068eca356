"""Settings as nested dictionaries, and by dotted key."""

from collections.abc import Container, Mapping
from typing import Any


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings as a flat dictionary by dotted key, each starting with `prefix`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def leaves(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested `settings` as a flat dictionary by dotted key, each starting with `prefix`.

    Unlike `flatten`, it keeps a table keyed by numbers, such as a schedule, as one value.
    """
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if value and _is_section(value):
            flat |= leaves(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings by dotted key as nested dictionaries. This is the inverse of `flatten`."""
    nested: dict[str, Any] = {}
    for key, value in dotted.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        nested = merge(nested, value)
    return nested


def merge(base: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `update` merged in recursively, section by section.

    A table keyed by numbers, such as a schedule, is replaced whole. None leaves a section as it is.
    """
    merged = dict(base)
    for key, value in update.items():
        earlier = merged.get(key)
        if isinstance(earlier, Mapping) and _is_section(value):
            merged[key] = merge(earlier, value)
        elif not (isinstance(earlier, Mapping) and value is None):  # an emptied section heading
            merged[key] = value
    return merged


def without(settings: Mapping[str, Any], keys: Container[str], prefix: str = "") -> dict[str, Any]:
    """Return a copy of nested `settings` without the dotted `keys`, which may name sections.

    `prefix` is the dotted place of `settings` within the whole, such as "train.".
    """
    return {
        key: without(value, keys, f"{prefix}{key}.") if _is_section(value) else value
        for key, value in settings.items()
        if f"{prefix}{key}" not in keys
    }


def _is_section(value: Any) -> bool:
    return isinstance(value, Mapping) and not any(str(key).isdigit() for key in value)
