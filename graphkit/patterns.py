"""Choosing variables by shell-style patterns over their full names."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from graphkit.errors import InputError, did_you_mean


def matching(names: Collection[str], patterns: Iterable[str], owner: str) -> list[str]:
    """Return the `names` that match any of the shell-style `patterns`, in their original order.

    Raises `InputError` if a pattern matches none. `owner`, such as "init.exclude", starts the
    message.
    """
    chosen: set[str] = set()
    for pattern in patterns:
        found = [name for name in names if fnmatchcase(name, pattern)]
        if not found:
            scopes = {name.rsplit("/", cut)[0] + "/*" for name in names for cut in (1, 2, 3, 99)}
            raise InputError(
                f"{owner}: the pattern '{pattern}' matches no variable. Patterns match whole "
                f"names, with * for any text.{did_you_mean(pattern, [*names, *sorted(scopes)])}"
            )
        chosen.update(found)
    return [name for name in names if name in chosen]
