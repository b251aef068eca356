"""YAML read with every scalar left as text, so that the declared type decides what it means.

PyYAML's own guesses are wrong for settings: `1e-4` becomes text, `06` a number, `no` a boolean.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from graphkit.errors import InputError
from graphkit.formats.text import read_text

MAX_BYTES = 256 * 1024
MAX_STORED_BYTES = 4 * 1024**2  # of a config that a run wrote, which lists every data path
MAX_VALUES = 100_000  # after aliases are expanded
MAX_DEPTH = 32

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast
_BLANKS = "\t\u00a0"  # as typed, and as pasted from a web page
_INDENT = re.compile(f"^(-?[ {_BLANKS}])+")  # a list's dashes count as indentation


class Unquoted(str):
    """A scalar that stood in YAML without quotes, and so may be meant as a number or a boolean."""

    __slots__ = ()


def with_types(value: Any) -> Any:
    """Return parsed YAML with numbers and booleans as such, for a key that declares no type.

    Only what JSON would read so is converted, and Python's True and False. So `06` stays text.
    """
    if isinstance(value, dict):
        return {key: with_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_types, value))
    if not isinstance(value, Unquoted):
        return value
    if re.fullmatch(r"-?(0|[1-9][0-9]*)", value):
        return int(value)
    if re.fullmatch(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", value):
        return float(value)
    return {"true": True, "false": False}.get(value.lower(), str(value))


class _Loader(yaml.SafeLoader):
    """A YAML loader that accepts tabs and no-break spaces as separators.

    Inside a value they stay what they are, because the scanner decides by `peek` but takes a
    value's text from the buffer.
    """

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        return " " if character in _BLANKS else character


def read_settings(path: Path) -> dict[str, Any]:
    """Read a config file into nested dictionaries of text."""
    if not (text := read_text(path, max_bytes=MAX_BYTES)).strip():
        raise InputError(f"{path} is empty. Restore its settings, or leave out --config.")
    settings = parse_yaml(text, str(path))
    if settings is not None and not isinstance(settings, dict):
        raise InputError(f"{path}: expected lines of 'key: value', found {str(settings)[:40]!r}.")
    return settings or {}


def read_typed(path: Path) -> Any:
    """Read a file with PyYAML's own types, which are right for a config that graphkit wrote.

    Returns whatever the YAML document holds, which need not be a dictionary, or None if it is
    empty. Raises `InputError` if it is invalid.
    """
    text, depth = read_text(path, MAX_STORED_BYTES), 0
    try:
        # The fast loader recurses in C, where deep nesting would crash the process.
        for event in yaml.parse(text, _FAST_LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(f"{path} is nested more than {MAX_DEPTH} levels deep.")
            if isinstance(event, yaml.AliasEvent):
                parse_yaml(text, str(path))  # which refuses aliases that expand without end
                break
        return yaml.load(text, _FAST_LOADER)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML ({str(error).splitlines()[0]}).") from None


def parse_yaml(text: str, source: str) -> Any:
    """Parse one YAML document, leaving scalars as text and nulls as None.

    `source` names the document in messages. The result is a dictionary, a list, a string, or None
    for an empty document. Raises `InputError` if it is invalid.
    """
    lines = [_INDENT.sub(lambda found: found[0].expandtabs(4), ln) for ln in text.splitlines()]
    try:
        root = yaml.compose("\n".join(lines), Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: not valid YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source}: not valid YAML ({str(error).splitlines()[0]}).") from None
    return None if root is None else _Expander(source).expand(root, 0)


class _Expander:
    """A converter from YAML nodes to lists, dictionaries and text, which limits size and depth."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.values = 0

    def expand(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self.source}: expands to more than {MAX_VALUES} values or {MAX_DEPTH} levels. "
                "Look for aliases that refer to each other."
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.expand(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if node.tag.endswith(":null"):
            return None
        return node.value if getattr(node, "style", None) else Unquoted(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            place = f"{self.source}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{place}: a key must be a plain word.")
            value = self.expand(child, depth + 1)
            if key.tag.endswith(":merge"):
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise InputError(f"{place}: '<<' must refer to a section.")
                    merged = base | merged
            elif key.value in own:
                raise InputError(f"{place}: duplicate key '{key.value}'. Keep one of the two.")
            else:
                own[key.value] = value
        return merged | own
