"""Clearing an earlier run's results, which could otherwise pass for those of the new one."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from graphkit.formats.files import list_files
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.formats.outputs import is_output


def files_read(paths: Iterable[Path]) -> list[Path]:
    """Return `paths`, and the masks and model files of those that are folders."""
    found = []
    for path in paths:
        found.append(path)
        if path.is_dir():
            found += list_files(path, [*IMAGE_SUFFIXES, "transforms.json"])
            models = [path / inner for inner in (".", "0", "sparse", "sparse/0")]
            found += [f for model in models if model.is_dir() for f in list_files(model, [".bin"])]
    return found


def remove_results(
    output: Path, files: Iterable[Path], folders: Iterable[str], inputs: Sequence[Path]
) -> None:
    """Delete `files` and the pictures in `folders`, which are both relative to `output`.

    Only graphkit's own unchanged files go, and none of the `inputs`. A folder that this leaves
    empty goes too.
    """
    candidates = [output / file for file in files]
    for folder in folders:
        if (output / folder).is_dir():
            candidates += list_files(output / folder, [".png", ".jpg"])
    kept = {path.resolve() for path in inputs}
    removed = [file for file in candidates if file.resolve() not in kept and is_output(file)]
    for file in removed:
        file.unlink()
    inner = {folder for file in removed for folder in file.relative_to(output).parents[:-1]}
    for emptied in sorted(inner, reverse=True):
        with suppress(OSError):  # it still holds something
            (output / emptied).rmdir()
