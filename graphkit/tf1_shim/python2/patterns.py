"""Regular expressions as in Python 2: classes such as `\\w` are ASCII, and empty matches differ."""

import re
from collections.abc import Callable
from typing import Any

from graphkit.tf1_shim.python2.strings import as_text

_INLINE_FLAGS = re.compile(r"(?<!\\)\(\?([imsux]+)\)")


def compile_(pattern: Any, flags: int = 0) -> re.Pattern[Any]:
    """Act as `re.compile`. Flags such as `(?i)` could stand anywhere in the pattern."""
    if not isinstance(pattern, str):
        return re.compile(pattern, flags)
    if "(?" in pattern:
        for letter in "".join(_INLINE_FLAGS.findall(pattern)):
            flags |= re.RegexFlag[letter.upper()]
        pattern = _INLINE_FLAGS.sub("", pattern)
    return re.compile(pattern, int(flags) if int(flags) & re.U.value else int(flags) | re.A.value)


def _subject(pattern: re.Pattern[Any], string: Any) -> Any:
    return as_text(string) if isinstance(pattern.pattern, str) else string


def searching(name: str) -> Callable[..., Any]:
    """Return the function `name` of `re`, which takes a pattern, a string and flags."""

    def call(pattern: Any, string: Any, flags: int = 0) -> Any:
        pattern = compile_(pattern, flags)
        return getattr(pattern, name)(_subject(pattern, string))

    return call


def split(pattern: Any, string: Any, maxsplit: int = 0, flags: int = 0) -> list[Any]:
    """Act as `re.split`, which never split at an empty match."""
    pattern = compile_(pattern, flags)
    string, parts, start, splits = _subject(pattern, string), [], 0, 0
    for found in pattern.finditer(string):
        if found[0] and (not maxsplit or splits < maxsplit):
            parts += [string[start : found.start()], *found.groups()]
            start, splits = found.end(), splits + 1
    return [*parts, string[start:]]


def sub(pattern: Any, repl: Any, string: Any, count: int = 0, flags: int = 0) -> Any:
    """Act as `re.sub`, which skipped an empty match right after another match."""
    pattern = compile_(pattern, flags)
    string = _subject(pattern, string)
    if isinstance(repl, str) and "\\" in repl:  # an unknown escape stood for itself
        repl = re.sub(r"(?s)\\(.)", _escape_if_unknown, repl)
    if not pattern.match(string[:0]):
        return pattern.sub(repl, string, count)
    previous_end, replaced = -1, 0

    def replace(found: re.Match[Any]) -> Any:
        nonlocal previous_end, replaced
        if (not found[0] and found.start() == previous_end) or 0 < count <= replaced:
            return found[0]
        previous_end, replaced = found.end(), replaced + 1
        return repl(found) if callable(repl) else found.expand(repl)

    return pattern.sub(replace, string)


def _escape_if_unknown(escape: re.Match[str]) -> str:
    is_unknown = escape[1].isalpha() and escape[1] not in "abfgnrtv"
    return "\\" + escape[0] if is_unknown else escape[0]
