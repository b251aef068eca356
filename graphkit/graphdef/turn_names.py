"""The names under which a model's own optimisers are logged and listed in `optimizer.turns`."""

import os
import re
from collections.abc import Collection, Sequence


def turn_names(keys: Sequence[str], weights: Sequence[Collection[str]]) -> list[str]:
    """Name the turns by the first of these that tells all apart.

    That is the key of each one's returned op in `keys`, what the names of its `weights` begin with,
    or its number.
    """
    for words in (keys, map(_common_start, weights)):
        names = [re.sub(r"[^\w.-]", "_", word, flags=re.ASCII).strip("_.-") for word in words]
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"turn_{number}" for number in range(1, len(keys) + 1)]


def _common_start(names: Collection[str]) -> str:
    """Return the scope that `names` share, or else their common start up to an underscore."""
    common = os.path.commonprefix(list(names))  # noqa: RUF071  these are not paths
    words = re.match(r"[^/.]*(?=[/.])|.*(?=_)" if len(names) > 1 else r"[^/.]*", common)
    return words[0] if words else common
