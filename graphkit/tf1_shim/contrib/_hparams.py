"""`tf.contrib.training.HParams`: named settings that keep the type of their first value."""

import json
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import Any

_TARGET = re.compile(r"([A-Za-z][\w.]*)(?:\[\s*(\d+)\s*\])?\s*=\s*")
_VALUE = re.compile(r"(?:\[([^\]]*)\]|([^,\[]*))(?:,\s*|$)")
_TRUTH = {"true": True, "True": True, "false": False, "False": False}


class HParams:
    """Hyperparameters, which are read and written as attributes.

    Only those given to the constructor or to `add_hparam` are parsed, listed and saved. The methods
    check a new value's type, while a plain assignment does not.
    """

    def __init__(self, hparam_def: Any = None, model_structure: Any = None, **kwargs: Any) -> None:
        if hparam_def:
            raise NotImplementedError(
                "HParams(hparam_def=...) needs a protocol buffer that is gone from TensorFlow. "
                "Pass the values as keyword arguments, or use parse_json."
            )
        # Libraries read this attribute. It maps a name to (type of an element, is it a list).
        self._hparam_types: dict[str, tuple[type, bool]] = {}
        self._model_structure = model_structure
        for name, value in kwargs.items():
            self.add_hparam(name, value)

    def add_hparam(self, name: str, value: Any) -> None:
        if getattr(self, name, None) is not None:
            raise ValueError(f"HParams already has {name!r}. Change it with set_hparam.")
        many = isinstance(value, list | tuple)
        if many and not value:
            raise ValueError(f"The list {name!r} needs an element, which gives it its type.")
        self._hparam_types[name] = (type(value[0] if many else value), many)
        setattr(self, name, value)

    def set_hparam(self, name: str, value: Any) -> None:
        """Change a hyperparameter. An unknown `name` raises KeyError, a wrong type ValueError."""
        setattr(self, name, self._checked(name, value))

    def del_hparam(self, name: str) -> None:
        if hasattr(self, name):
            delattr(self, name)
            self._hparam_types.pop(name)

    def get(self, key: str, default: Any = None) -> Any:
        """Return a hyperparameter, or `default`, which must be of its type if it exists."""
        if key not in self:
            return default
        if default is not None:
            self._checked(key, default)
        return getattr(self, key)

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._hparam_types}

    def override_from_dict(self, values_dict: Mapping[str, Any]) -> "HParams":
        for name in values_dict:
            self.set_hparam(name, values_dict[name])
        return self

    def set_from_map(self, values_map: Mapping[str, Any]) -> "HParams":
        return self.override_from_dict(values_map)

    def parse(self, values: str) -> "HParams":
        """Change hyperparameters from text such as "rate=0.1,sizes=[8,4]"."""
        types = {name: kind for name, (kind, _) in self._hparam_types.items()}
        return self.override_from_dict(parse_values(values, types))

    def parse_json(self, values_json: str) -> "HParams":
        return self.override_from_dict(json.loads(values_json))

    def to_json(self, indent: Any = None, separators: Any = None, sort_keys: bool = False) -> str:
        return json.dumps(self.values(), indent=indent, separators=separators, sort_keys=sort_keys)

    def get_model_structure(self) -> Any:
        return self._model_structure

    def set_model_structure(self, model_structure: Any) -> None:
        self._model_structure = model_structure

    def __contains__(self, key: str) -> bool:
        return key in self._hparam_types

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.values().items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self.values().items())})"

    def _checked(self, name: str, value: Any) -> Any:
        """Return `value` in the type of the hyperparameter `name`."""
        kind, many = self._hparam_types[name]
        if many != isinstance(value, list):
            wanted = "a list" if many else "a single value"
            raise ValueError(f"The hyperparameter {name!r} takes {wanted}, but got {value!r}.")
        return [_cast(name, kind, each) for each in value] if many else _cast(name, kind, value)


def _cast(name: str, kind: type, value: Any) -> Any:
    """Return `value` as a `kind`, if that keeps its meaning: 1 may become 1.0, but not "1"."""
    if kind in (type(value), type(None)):
        return value
    families: tuple[Any, ...] = (bool, str | bytes, numbers.Integral, numbers.Number)
    leaves_family = any(issubclass(kind, each) and not isinstance(value, each) for each in families)
    if leaves_family or isinstance(value, bool):
        raise ValueError(f"The hyperparameter {name!r} takes a {kind.__name__}, but got {value!r}.")
    return kind(value)


def parse_values(
    values: str, type_map: Mapping[str, type], ignore_unknown: bool = False
) -> dict[str, Any]:
    """Return the values that text such as "a=1,b=[2,3],c[4]=5" assigns, by name.

    `type_map` gives each name's type, or its elements'. Assignments by index give a dict from index
    to value.
    """
    found: dict[Any, Any] = {}
    for name, index, text in _assignments(values):
        if name not in type_map:
            if ignore_unknown:
                continue
            raise ValueError(f"Unknown hyperparameter {name!r}. There are: {', '.join(type_map)}.")
        value: Any
        if isinstance(text, str):
            value = _read(name, type_map[name], text)
        elif index is None:
            value = [_read(name, type_map[name], each) for each in text]
        else:
            raise ValueError(f"{name}[{index}] is one element, and cannot be set to a list.")
        holder, key = (found, name) if index is None else (found.setdefault(name, {}), index)
        if not isinstance(holder, dict) or key in holder:
            raise ValueError(f"The hyperparameter {name!r} is set twice in {values!r}.")
        holder[key] = value
    return found


def _assignments(text: str) -> Iterator[tuple[str, int | None, str | list[str]]]:
    """Yield each assignment's name, its index or None, and the text of its value or values."""
    while text:
        target = _TARGET.match(text)
        value = _VALUE.match(text, target.end()) if target else None
        if not target or not value:
            raise ValueError(f"Expected name=value or name=[value,value], but got {text!r}.")
        index = int(target[2]) if target[2] else None
        yield target[1], index, value[2] if value[1] is None else re.findall("[^ ,]+", value[1])
        text = text[value.end() :]


def _read(name: str, kind: type, text: str) -> Any:
    try:
        if kind is bool:
            return _TRUTH[text] if text in _TRUTH else int(text) != 0
        return kind(text)
    except ValueError:
        raise ValueError(
            f"The hyperparameter {name!r} takes a {kind.__name__}, but got {text!r}."
        ) from None
