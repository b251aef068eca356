"""From the paths given to `predict` to its videos."""

from collections.abc import Sequence
from pathlib import Path

from graphkit import InputError
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.stages.deepv2d.data.readers.footage import Footage, Pictures, pictures_in
from graphkit.stages.deepv2d.data.readers.movie import MOVIE_SUFFIXES, Movie


def has_movie(inputs: Sequence[Path]) -> bool:
    """One file alone is no clip, so unless it is a picture it is tried as a video."""
    suffixes = [path.suffix.lower() for path in inputs if path.is_file()]
    is_lone = len(inputs) == len(suffixes) == 1 and suffixes[0] not in IMAGE_SUFFIXES
    return is_lone or any(suffix in MOVIE_SUFFIXES for suffix in suffixes)


def footage_of(inputs: Sequence[Path], output: Path) -> list[tuple[Footage, Path]]:
    """Each video or folder, with the folder for its results. Loose pictures make one video."""
    loose = [path for path in inputs if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES]
    if len(loose) == len(inputs):
        return [(Pictures(loose), output)]
    if loose:
        raise InputError(f"{loose[0]} is one picture. Give videos and folders, or only frames.")
    footage = [Pictures(pictures_in(path)) if path.is_dir() else Movie(path) for path in inputs]
    return list(zip(footage, result_folders(inputs, output), strict=True))


def result_folders(inputs: Sequence[Path], output: Path) -> list[Path]:
    """Several inputs each get a folder of their name, numbered if two are alike."""
    names = [path.resolve().name if path.is_dir() else path.stem for path in inputs]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return [output / name for name in names] if len(inputs) > 1 else [output]
