"""Sorting the paths given to `predict` into videos, and naming their output folders."""

from collections.abc import Sequence
from pathlib import Path

from graphkit import InputError
from graphkit.formats.images import IMAGE_SUFFIXES
from graphkit.stages.deepv2d.data.readers.footage import Footage, ImageSequence, list_frame_files
from graphkit.stages.deepv2d.data.readers.movie import MOVIE_SUFFIXES, Movie


def has_movie(inputs: Sequence[Path]) -> bool:
    """Return whether `inputs` include a video file. A lone file that is no image counts as one."""
    suffixes = [path.suffix.lower() for path in inputs if path.is_file()]
    is_lone = len(inputs) == len(suffixes) == 1 and suffixes[0] not in IMAGE_SUFFIXES
    return is_lone or any(suffix in MOVIE_SUFFIXES for suffix in suffixes)


def footage_of(inputs: Sequence[Path], output: Path) -> list[tuple[Footage, Path]]:
    """Return each video or folder of frames in `inputs`, with its folder of results.

    Loose image files together make one video.
    """
    loose = [path for path in inputs if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES]
    if len(loose) == len(inputs):
        return [(ImageSequence(loose), output)]
    if loose:
        raise InputError(f"{loose[0]} is one picture. Give videos and folders, or only frames.")
    footage = [
        ImageSequence(list_frame_files(path)) if path.is_dir() else Movie(path) for path in inputs
    ]
    return list(zip(footage, result_folders(inputs, output), strict=True))


def result_folders(inputs: Sequence[Path], output: Path) -> list[Path]:
    """Return a folder of results for each input: `output` itself if there is only one.

    Otherwise each is named after its input, and all are numbered if two names are equal.
    """
    names = [path.resolve().name if path.is_dir() else path.stem for path in inputs]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    return [output / name for name in names] if len(inputs) > 1 else [output]
