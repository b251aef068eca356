"""What to say when the files that a run's settings name have moved, as with a whole project."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphkit.config.nested import flatten
from graphkit.errors import InputError, name_some
from graphkit.stage.names import is_saved_graph
from graphkit.trusted import code_file, data_exists

#: The settings that a resume reads files from, each with the words that precede its new value.
_FLAGS = {
    "stage": "--stage ",
    "data.paths": "--data ",
    "data.val_paths": "--val-data ",
    **{
        key: f"--set {key}="
        for key in ("data.root", "data.raw_root", "model.root", "proposals.seeds")
    },
}
_UNKNOWN = "NEW_PLACE"


def require_unmoved_data(paths: Sequence[Path], val_paths: Sequence[Path]) -> None:
    """Raise `InputError` if one of the training `paths` or of the `val_paths` does not exist."""
    if missing := [path for path in (*paths, *val_paths) if not data_exists(path)]:
        train, val = ([_place_now(str(p), [Path.cwd()]) for p in own] for own in (paths, val_paths))
        flags = " ".join([*_words("data.paths", train), *_words("data.val_paths", val)])
        scoring = f" To evaluate, give only {' '.join(_words('data.paths', val))}." if val else ""
        raise InputError(
            f"{missing[0]} does not exist. Check the path. If the data has moved, give "
            f"{flags}.{scoring}"
        )


def require_unmoved_run(
    stored: Mapping[str, Any], given: Collection[str], run: Path, settings_file: Path | None
) -> None:
    """Raise `InputError`, with the flags that mend it, if a resumed run's files are gone.

    `stored` are the nested settings of the run in the folder `run`, and `given` the dotted keys
    that the command replaces. `settings_file` is the run's config.yaml, or None for a fork.
    """
    settings, near = flatten(stored), [*run.absolute().parents, Path.cwd()]
    missing, flags = [], []
    for key in (key for key in _FLAGS if settings.get(key) and key not in given):
        value = settings[key]
        places = [str(one) for one in (value if isinstance(value, list | tuple) else [value])]
        if key == "stage" and not (code_file(value) or is_saved_graph(value)):
            continue
        if gone := [place for place in places if not _exists(place)]:
            missing += gone
            flags += _words(key, [_place_now(place, near) for place in places])
            if key == "stage" and settings_file:  # with --stage, settings start from the preset
                flags.append(f"--config {shlex.quote(str(settings_file))}")
    if missing:
        raise InputError(
            f"The run in {run} cannot find {name_some(missing, 3)}. If the files have "
            f"moved, add their new places to this command: {' '.join(flags)}"
        )


def _exists(place: str) -> bool:
    """Return whether a path, the file of a `FILE.py:NAME`, or a checkpoint's prefix exists."""
    is_prefix = any(Path(place + part).is_file() for part in (".meta", ".index"))
    return is_prefix or data_exists(Path(place).expanduser())


def _place_now(place: str, near: Sequence[Path]) -> str:
    """Return `place` if it exists, or else its longest ending that lies in a folder of `near`.

    Without one, return a placeholder for the user to fill in.
    """
    if _exists(place):
        return place
    parts = Path(place).parts
    for start in range(1, len(parts)):
        for folder in near:
            if _exists(found := str(folder.joinpath(*parts[start:]))):
                return os.path.relpath(found) if Path(found).is_relative_to(Path.cwd()) else found
    return _UNKNOWN


def _words(key: str, places: Sequence[str]) -> list[str]:
    """Return a flag for each of the `places` of the setting `key`, quoted for a shell."""
    return [_FLAGS[key] + shlex.quote(place.removesuffix("()")) for place in places]
