"""What a release promises, as data. `python -m support.snapshots` prints it: see tests/fixtures."""

import dataclasses
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import pydantic

import graphkit
from graphkit.cli.main import main

ROOT = Path(__file__).parents[2]
FOLDERS = {"graphkit": "graphkit", "stages": "graphkit.stages"}


def public_modules():
    """The `__all__` of each module that has one."""
    found = {}
    for folder, package in FOLDERS.items():
        for file in (ROOT / folder).rglob("*.py"):
            if re.search(r"^ *__all__ =", file.read_text(), re.MULTILINE):
                parts = file.relative_to(ROOT / folder).with_suffix("").parts
                module = ".".join([package, *parts]).removesuffix(".__init__")
                found[module] = set(importlib.import_module(module).__all__)
    return found


def public_names():
    """Each public name, as `module:name`."""
    return sorted(f"{module}:{name}" for module, own in public_modules().items() for name in own)


def variables(stage, preset):
    """Lines of `name role shape`, then the suffixes of that variable's slots and average."""
    listed = graphkit.inspect_stage(stage, graphkit.Settings(preset)).variables
    return variable_lines({v.name: (v.role, v.shape) for v in listed})


def variable_lines(roles_and_shapes):
    lines = {}
    for name, (role, shape) in sorted(roles_and_shapes.items()):
        owner, _, suffix = name.rpartition("/")
        if owner in lines and tuple(shape) == tuple(roles_and_shapes[owner][1]):
            lines[owner] += f" {suffix}"
        elif role != "accumulator":
            lines[name] = f"{name} {role} {'x'.join(map(str, shape)) or 'scalar'}"
    return list(lines.values())


def resolve(name):
    """`module:Class.member` as an object. A field stands for itself as True."""
    module, _, path = name.partition(":")
    found = importlib.import_module(module)
    for part in path.split("."):
        found = True if part in _fields(found) else getattr(found, part)
    return found


def parameters(function):
    """Each as `name`, `name=default`, `*name` or `**name`, with `*` before the keyword-only."""
    if not (inspect.isfunction(function) or _has_own_constructor(function)):
        return None
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(w[0] == "*" for w in words):
            words.append("*")
        bare = parameter.replace(annotation=parameter.empty)
        is_literal = isinstance(bare.default, str | int | float | tuple | None)
        words.append(str(bare) if is_literal or bare.default is bare.empty else f"{bare.name}=...")
    return words


def api(names):
    """The parameters of each of `names` and of its members; None for what is not called."""
    found = {}
    for name in names:
        value = resolve(name)
        found[name] = parameters(value)
        for member in members(value) if inspect.isclass(value) else ():
            found[f"{name}.{member}"] = parameters(resolve(f"{name}.{member}"))
    return found


def flags():
    return {
        name: [flag for p in command.params for flag in (*p.opts, *p.secondary_opts)]
        for name, command in main.commands.items()
    }


def _fields(value):
    if inspect.isclass(value) and issubclass(value, pydantic.BaseModel):
        return list(value.model_fields)
    return [f.name for f in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("graphkit")]
    names = {*_fields(cls), *(name for base in ours for name in vars(base))}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def _has_own_constructor(value):
    return inspect.isclass(value) and not issubclass(value, Exception | pydantic.BaseModel)


if __name__ == "__main__":
    kind, *arguments = sys.argv[1:]
    if kind == "variables":
        sys.stdout.write("\n".join(variables(*arguments)) + "\n")
    else:
        entries = {
            **api(public_names()),
            **{f"graphkit {name}": own for name, own in flags().items()},
        }
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
