"""Imports in Python 2: a package's bare names, and the files that a model is sure to import."""

import ast
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from graphkit.tf1_shim.python2.recognition import parse_python3


def certainly_imported(entry: Path, function: str, root: Path) -> Iterator[Path]:
    """Yield `entry`, and the user's files that it imports without a condition, directly or not.

    That covers imports at the top level of each file, and of the entry's `function`. The imports of
    a file that is not Python 3 are not followed.
    """
    pending, seen = [entry], {entry}
    while pending:
        yield (file := pending.pop(0))
        try:
            body = parse_python3(file.read_bytes(), str(file)).body
        except (OSError, SyntaxError, ValueError):
            continue
        for node in list(body) if file == entry else ():
            if isinstance(node, ast.FunctionDef) and node.name == function:
                body += node.body
        for level, name in _imports(body):
            if level:
                folders = list(file.parents[level - 1 : level])
            else:
                folders = _folders_for(name.partition(".")[0], file, entry, root)
            new = [found for found in _files(name, folders) if found not in seen]
            seen.update(new)
            pending += new


def _imports(statements: list[ast.stmt]) -> Iterator[tuple[int, str]]:
    """Yield the number of leading dots and the dotted name of what may be a module."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            yield from ((node.level, package + alias.name) for alias in node.names)


def _folders_for(top: str, asking: Path, entry: Path, root: Path) -> list[Path]:
    """Return the folders in which the file `asking` finds the top-level module `top`."""
    own = PathFinder.find_spec(top, [str(root), str(entry.parent)])
    if own and own.has_location:
        return [root, entry.parent]
    installed = PathFinder.find_spec(top)
    if top in (*sys.stdlib_module_names, "graphkit") or (installed and installed.has_location):
        return []
    if own:  # a folder without `__init__.py`, which comes after any package of its name
        return [root, entry.parent]
    if PathFinder.find_spec(top, [str(asking.parent)]):
        return [asking.parent]
    # Then the code must add a folder to `sys.path`. Deeper ones would need a walk over data sets.
    nearby = [f.parent for f in root.glob(f"*/{top}.py")]
    nearby += [f.parents[1] for f in root.glob(f"*/{top}/__init__.py")]
    return nearby if len(nearby) == 1 and b"sys.path" in asking.read_bytes() else []


def _files(name: str, folders: list[Path]) -> Iterator[Path]:
    """Yield the source file of each package and module along the dotted `name`."""
    search = [str(folder) for folder in folders]
    for part in name.split("."):
        spec = PathFinder.find_spec(part, search)
        if spec is None:
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield Path(spec.origin)
        search = [str(Path(folder, part)) for folder in search if Path(folder, part).is_dir()]
        if spec.submodule_search_locations is None:
            return


def has_sibling(asking: Mapping[str, Any], name: str) -> bool:
    """Return whether, in Python 2, `import name` meant a module of the importer's own package.

    `asking` is the globals of the importing module.
    """
    package = sys.modules.get(asking.get("__package__") or "")
    if package is None or "absolute_import" in asking:
        return False
    spec = PathFinder.find_spec(name, list(getattr(package, "__path__", ())))
    return bool(spec and spec.has_location)
